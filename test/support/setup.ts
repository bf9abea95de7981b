import { afterAll, beforeEach } from 'vitest';
import { resetBatchPorts } from './batch.ts';
import { removeTempDirectories } from './environment.ts';

// Vitest evaluates this module before each test file, whereas files that share a worker import environment.ts once.
afterAll(removeTempDirectories);
beforeEach(resetBatchPorts);
