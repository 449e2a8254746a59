// One `taskraft pipe` child, and the lines of JSON that go to it and come from it.

import { type ChildProcessByStdio, spawn } from 'node:child_process';
import type { Readable, Writable } from 'node:stream';
import { findBinary } from '../binary.js';
import { TaskraftError } from '../errors.js';
import { warn } from '../log.js';
import type { FromChild, ToChild } from './protocol.js';

const MAX_LINE_BYTES = 256 * 1024 * 1024;
const MAX_BACKLOG_BYTES = 32 * 1024 * 1024;
const KILL_AFTER_MS = 5000;

export class Pipe {
  /** Resolves once the child has ended and all its messages are delivered, with how it ended. */
  readonly closed: Promise<string>;
  readonly #child: ChildProcessByStdio<Writable, Readable, null>;
  readonly #receive: (message: FromChild) => void;
  #partialLine = '';
  #unwritten = '';
  #hasWarnedOfBacklog = false;

  constructor(env: NodeJS.ProcessEnv, receive: (message: FromChild) => void) {
    this.#receive = receive;
    this.#child = spawn(findBinary(), ['pipe'], { env, stdio: ['pipe', 'pipe', 'inherit'] });
    // A write fails only if the child has ended, which `closed` reports.
    this.#child.stdin.on('error', () => {});
    this.#child.stdout.setEncoding('utf8').on('data', (chunk: string) => this.#read(chunk));
    this.closed = new Promise((resolve) => {
      this.#child.on('error', (error) => resolve(error.message));
      this.#child.on('close', (code, signal) => resolve(signal ?? `exit code ${code}`));
    });
  }

  /** Queues a message. All messages of one turn of the event loop go out in one write. */
  send(message: ToChild): void {
    const line = JSON.stringify(message);
    if (line.length * 3 >= MAX_LINE_BYTES && Buffer.byteLength(line) >= MAX_LINE_BYTES) {
      throw new TaskraftError('The value is too large: a message to the cluster may have 256 MiB');
    }
    if (this.#unwritten === '') setImmediate(() => this.#flush());
    else if (this.#unwritten.length > MAX_BACKLOG_BYTES) this.#flush();
    this.#unwritten += `${line}\n`;
  }

  /** Sends progress or output. A handler never waits for these, so they are dropped if the child falls far behind. */
  sendUnlessBehind(message: ToChild): void {
    if (this.#child.stdin.writableLength <= MAX_BACKLOG_BYTES) {
      this.send(message);
    } else if (!this.#hasWarnedOfBacklog) {
      this.#hasWarnedOfBacklog = true;
      warn('Handlers write output and progress faster than it can be sent, so some of it is dropped');
    }
  }

  /** Makes the child leave the cluster and exit, and kills it if it does not. */
  close(): void {
    this.#flush();
    this.#child.stdin.end();
    const timer = setTimeout(() => this.#child.kill('SIGKILL'), KILL_AFTER_MS);
    void this.closed.then(() => clearTimeout(timer));
  }

  #flush(): void {
    if (this.#unwritten !== '' && this.#child.stdin.writable) this.#child.stdin.write(this.#unwritten);
    this.#unwritten = '';
  }

  #read(chunk: string): void {
    let start = 0;
    for (let end = chunk.indexOf('\n'); end !== -1; end = chunk.indexOf('\n', start)) {
      const line = this.#partialLine + chunk.slice(start, end);
      this.#partialLine = '';
      start = end + 1;
      this.#deliver(line);
    }
    this.#partialLine += chunk.slice(start);
    if (this.#partialLine.length > MAX_LINE_BYTES) this.#giveUp('a line that is too long');
  }

  #deliver(line: string): void {
    let message: FromChild;
    try {
      message = JSON.parse(line) as FromChild;
    } catch {
      return this.#giveUp('a line that is not JSON');
    }
    this.#receive(message);
  }

  #giveUp(what: string): void {
    warn(`The taskraft child wrote ${what}`);
    this.#partialLine = '';
    this.#child.kill('SIGKILL');
  }
}
