// A throwaway node, for testing tools.

import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { type AddressInfo, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { findBinary } from './binary.js';
import { Client } from './client/index.js';
import { TaskraftError } from './errors.js';
import type { Worker } from './worker/worker.js';

const START_TIMEOUT_MS = 30_000;
const START_ATTEMPTS = 3;
const LOG_TAIL_LENGTH = 4000;

export interface TestNodeOptions {
  /** Further flags for `taskraft serve`, such as `['--max-attempts', '2']`. */
  args?: string[];
  /** Turns authentication on, with this as the administrator's token. */
  adminToken?: string;
}

type Addresses = Record<'mcp' | 'grpc' | 'peer' | 'ops', string>;

/** A cluster of one node, on free ports and with its data in a temporary folder. It ends when this process does. */
export class TestNode implements AsyncDisposable {
  /** The MCP URL, for clients. */
  readonly url: string;
  /** The gRPC address, for workers. */
  readonly cluster: string;
  /** The URL of the ops port, which has the admin API under `/v1`. */
  readonly opsUrl: string;
  /** A client with no token. */
  readonly client: Client;
  readonly #folder: string;
  readonly #process: ChildProcess;
  readonly #exited: Promise<unknown>;
  readonly #workers = new Set<Worker>();
  #hasExited = false;
  #logTail = '';

  private constructor(binary: string, folder: string, addresses: Addresses, options: TestNodeOptions) {
    this.url = `http://${addresses.mcp}/mcp`;
    this.cluster = addresses.grpc;
    this.opsUrl = `http://${addresses.ops}`;
    this.client = new Client({ url: this.url, token: '' });
    this.#folder = folder;
    const listeners = Object.entries(addresses).flatMap(([name, address]) => [`--${name}-listen`, address]);
    const args = ['serve', '--data-dir', folder, ...listeners, ...(options.args ?? [])];
    this.#process = spawn(binary, args, { env: environment(options), stdio: ['ignore', 'ignore', 'pipe'] });
    this.#process.stderr?.setEncoding('utf8').on('data', (text: string) => {
      this.#logTail = (this.#logTail + text).slice(-LOG_TAIL_LENGTH);
    });
    this.#exited = once(this.#process, 'close')
      .catch((error: Error) => (this.#logTail += error.message))
      .then(() => (this.#hasExited = true));
  }

  /** Starts a node, and returns once it serves. */
  static async start(options: TestNodeOptions = {}): Promise<TestNode> {
    const binary = findBinary();
    for (let attempt = 1; ; attempt++) {
      const folder = await mkdtemp(join(tmpdir(), 'taskraft-test-'));
      const node = new TestNode(binary, folder, await freeAddresses(), options);
      if (await node.#becomesReady()) return node;
      await node.close();
      // Another process may have taken a port since it was found free.
      if (attempt < START_ATTEMPTS && node.#logTail.includes('in use')) continue;
      throw new TaskraftError(`The test node did not start:\n${node.#logTail}`);
    }
  }

  /** Runs a worker against this node until `close`. It returns once the worker's tools can be called. */
  async serve(worker: Worker, options?: { token?: string }): Promise<void> {
    await worker.start({ cluster: this.cluster, token: options?.token ?? '', caFile: '' });
    this.#workers.add(worker);
  }

  /** Stops the workers and the node, and deletes the node's data. */
  async close(): Promise<void> {
    await Promise.allSettled(Array.from(this.#workers, (worker) => worker.stop({ abandon: true })));
    this.#workers.clear();
    this.#process.kill('SIGKILL');
    await this.#exited;
    await rm(this.#folder, { recursive: true, force: true });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #becomesReady(): Promise<boolean> {
    const signal = AbortSignal.timeout(START_TIMEOUT_MS);
    while (!this.#hasExited && !signal.aborted) {
      const response = await fetch(`${this.opsUrl}/readyz`, { signal }).catch(() => undefined);
      await response?.body?.cancel();
      if (response?.ok) return true;
      await sleep(20);
    }
    return false;
  }
}

function environment({ adminToken }: TestNodeOptions): NodeJS.ProcessEnv {
  // The settings of a real cluster must not reach this node.
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith('TASKRAFT_'));
  return {
    ...Object.fromEntries(inherited),
    TASKRAFT_ADMIN_TOKEN: adminToken,
    TASKRAFT_PARENT_PID: String(process.pid),
    TASKRAFT_SHUTDOWN_DELAY: '0s',
  };
}

async function freeAddresses(): Promise<Addresses> {
  const servers = Array.from({ length: 4 }, () => createServer().listen(0, '127.0.0.1'));
  await Promise.all(servers.map((server) => once(server, 'listening')));
  const [mcp, grpc, peer, ops] = servers.map((server) => `127.0.0.1:${(server.address() as AddressInfo).port}`);
  await Promise.all(servers.map((server) => once(server.close(), 'close')));
  return { mcp, grpc, peer, ops } as Addresses;
}
