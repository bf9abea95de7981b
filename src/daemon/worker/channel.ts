import { EventEmitter } from 'node:events';
import { writeSync } from 'node:fs';
import { parentPort, receiveMessageOnPort, Worker } from 'node:worker_threads';
import { checkErrno, loadAddon } from '../../devices/addon.ts';

// A worker that blocks in epoll has no event loop, so each command is followed by a write to an eventfd that it watches.

const EVENTFD_INCREMENT = new BigUint64Array([1n]);

/** The main thread's side. Emits each worker event under its `type`. A worker crash terminates the process. */
export class WorkerChannel<Command> extends EventEmitter {
  private readonly worker: Worker;
  private readonly wakeupFd = checkErrno(loadAddon().openEventFd(), 'create an eventfd');
  private readonly pendingReplies: PromiseWithResolvers<unknown>[] = [];

  constructor(script: URL, workerData: object) {
    super();
    this.worker = new Worker(script, { workerData: { ...workerData, wakeupFd: this.wakeupFd } });
    this.worker.on('message', (event) => {
      if (event.type === 'done') this.pendingReplies.shift()!.resolve(event.result);
      else if (event.type === 'failed') this.pendingReplies.shift()!.reject(event.error);
      else this.emit(event.type, event);
    });
  }

  /** Resolves once the worker has run the command. */
  send(command: Command, transfer: ArrayBuffer[] = []): Promise<unknown> {
    this.worker.postMessage(command, transfer);
    writeSync(this.wakeupFd, EVENTFD_INCREMENT);
    this.pendingReplies.push(Promise.withResolvers());
    return this.pendingReplies.at(-1)!.promise;
  }
}

/** The worker's side: yields the queued commands. Each requires a `done` or `failed` reply, in order. */
export function* receiveCommands<Command>(): Generator<Command> {
  for (let next = receiveMessageOnPort(parentPort!); next; next = receiveMessageOnPort(parentPort!)) yield next.message;
}
