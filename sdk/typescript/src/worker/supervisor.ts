// Keeps one child running until the worker stops, or until starting another would not help.

import { setTimeout as sleep } from 'node:timers/promises';
import { MAX_TIMER_MS } from '../duration.js';
import { AuthenticationError, ClusterUnreachableError, TaskraftError } from '../errors.js';
import { warn } from '../log.js';
import type { Catalog } from './catalog.js';
import type { Exit } from './protocol.js';
import { Session } from './session.js';

const PROTOCOL_VERSION = 1;
const FIRST_RESTART_DELAY_MS = 50;
const MAX_RESTART_DELAY_MS = 5000;

export interface Settings {
  env: NodeJS.ProcessEnv;
  /** The members of `hello`, apart from the version and the items. */
  hello: object;
  connectTimeoutMs: number;
}

export class Supervisor {
  /** Resolves once the cluster has accepted the worker. It stays open if the worker ends before that. */
  readonly attached: Promise<void>;
  /** Settles once the last child and its handlers have ended. */
  readonly ended: Promise<void>;
  hasAbandonedHandler = false;
  readonly #settings: Settings;
  readonly #catalog: Catalog;
  readonly #stopping = new AbortController();
  #onAttached = () => {};
  #session: Session | undefined;
  #hasAttached = false;
  #isOfferDue = false;
  #restartDelayMs = FIRST_RESTART_DELAY_MS;
  #failure: Error | undefined;

  constructor(settings: Settings, catalog: Catalog) {
    this.#settings = settings;
    this.#catalog = catalog;
    this.attached = new Promise((resolve) => (this.#onAttached = resolve));
    const timer = setTimeout(() => this.#giveUpConnecting(), Math.min(settings.connectTimeoutMs, MAX_TIMER_MS));
    void this.attached.then(() => clearTimeout(timer));
    this.ended = this.#supervise().finally(() => clearTimeout(timer));
  }

  /** Tells the child what the catalogue holds now. The changes of one turn make one offer. */
  offerAgain(): void {
    if (this.#isOfferDue) return;
    this.#isOfferDue = true;
    queueMicrotask(() => {
      this.#isOfferDue = false;
      this.#session?.pipe.send({ type: 'items', items: this.#catalog.listings() });
    });
  }

  stop(how: 'drain' | 'abandon'): void {
    this.#stopping.abort();
    this.#session?.pipe.send({ type: how });
  }

  async #supervise(): Promise<void> {
    const { signal } = this.#stopping;
    while (!signal.aborted) {
      const session = this.#startChild();
      const { exit, status } = await session.ended;
      this.hasAbandonedHandler ||= session.hasAbandonedHandler;
      if (this.#failure) throw this.#failure;
      if (exit?.error) throw refusal(exit.error);
      if (signal.aborted) return;
      if (!this.#hasAttached) {
        throw new TaskraftError(
          `"taskraft pipe" ended with ${status} before it reached the cluster. ` +
            'Its standard error says why: a setting may be wrong, or the binary older than this library',
        );
      }
      warn(`The taskraft child ended with ${status}. Its handlers were stopped, and another child is starting`);
      await sleep(this.#restartDelayMs, undefined, { signal }).catch(() => {});
      this.#restartDelayMs = Math.min(this.#restartDelayMs * 2, MAX_RESTART_DELAY_MS);
    }
  }

  #startChild(): Session {
    this.#session = new Session(this.#settings.env, this.#catalog, () => {
      this.#hasAttached = true;
      this.#restartDelayMs = FIRST_RESTART_DELAY_MS;
      this.#onAttached();
    });
    const items = this.#catalog.listings();
    this.#session.pipe.send({ type: 'hello', version: PROTOCOL_VERSION, items, ...this.#settings.hello });
    return this.#session;
  }

  #giveUpConnecting(): void {
    const { env, connectTimeoutMs } = this.#settings;
    this.#failure = new ClusterUnreachableError(
      `No node at ${env.TASKRAFT_CLUSTER ?? '127.0.0.1:7701'} accepted the worker within ${connectTimeoutMs} ms. ` +
        'Start one with "taskraft dev", or set TASKRAFT_CLUSTER to the gRPC address of a node',
    );
    this.#session?.pipe.close();
  }
}

function refusal({ code, message }: NonNullable<Exit['error']>): Error {
  if (code === 'key') return new AuthenticationError(`${message}. Set TASKRAFT_TOKEN to a worker's key`);
  if (code === 'address') return new ClusterUnreachableError(message);
  return new TaskraftError(message);
}
