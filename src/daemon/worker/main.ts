import { workerData } from 'node:worker_threads';
import { ForwardingLoop } from './forwarding-loop.ts';

new ForwardingLoop(workerData).run();
