// Sends a request to one node after another until one answers. Any node can serve any request, and every request of
// this client is safe to repeat.

import { setTimeout as sleep } from 'node:timers/promises';
import { AuthenticationError, ClusterUnreachableError, messageOf, RpcError, TaskraftError } from '../errors.js';
import { isRecord } from '../json.js';
import type { Failure } from '../mcp.js';

/** A node may hold a poll for 8 s when the tenant is over its rate. */
const ATTEMPT_TIMEOUT_MS = 15_000;
const FIRST_PAUSE_MS = 50;
const MAX_PAUSE_MS = 1000;
const UNAVAILABLE = new Set([502, 503, 504]);
const HEADER_MISMATCH = -32020;

export interface HttpReply {
  status: number;
  headers: Headers;
  body: string;
}

export class Nodes {
  readonly urls: readonly string[];
  readonly timeoutMs: number;
  #preferred = 0;

  constructor(urls: string[], timeoutMs: number) {
    if (urls.length === 0) throw new TypeError('The client needs the URL of at least one node');
    for (const url of urls) {
      if (!/^https?:\/\//.test(url) || !URL.canParse(url)) {
        throw new TypeError(`"${url}" is not the URL of a node, such as http://127.0.0.1:7700/mcp`);
      }
    }
    this.urls = urls;
    this.timeoutMs = timeoutMs;
  }

  async send(init: RequestInit): Promise<HttpReply> {
    const deadline = performance.now() + this.timeoutMs;
    let pauseMs = FIRST_PAUSE_MS;
    let index = this.#preferred;
    for (let failures = 1; ; failures++) {
      const reply = await this.#attempt(index, init, deadline - performance.now());
      if (typeof reply !== 'string' && reply.status !== 429) {
        this.#preferred = index;
        return accepted(reply);
      }
      let waitMs = 0;
      if (typeof reply !== 'string') {
        waitMs = retryAfterMs(reply);
      } else if (failures % this.urls.length === 0) {
        waitMs = pauseMs * (0.5 + Math.random());
        pauseMs = Math.min(pauseMs * 2, MAX_PAUSE_MS);
      }
      index = (index + 1) % this.urls.length;
      if (performance.now() + waitMs >= deadline) {
        this.#preferred = index;
        throw typeof reply === 'string' ? this.#unreachable(reply) : refusal(reply);
      }
      await sleep(waitMs, undefined, { signal: init.signal ?? undefined });
    }
  }

  /** Returns the node's reply, or why the node is unavailable. */
  async #attempt(index: number, init: RequestInit, leftMs: number): Promise<HttpReply | string> {
    const timeout = new AbortController();
    const timer = setTimeout(() => timeout.abort(new Error('no reply')), Math.min(ATTEMPT_TIMEOUT_MS, leftMs));
    const signal = init.signal ? AbortSignal.any([init.signal, timeout.signal]) : timeout.signal;
    try {
      const response = await fetch(this.urls[index] as string, { ...init, signal, redirect: 'manual' });
      const reply = { status: response.status, headers: response.headers, body: await response.text() };
      return UNAVAILABLE.has(reply.status) ? refusal(reply).message : reply;
    } catch (error) {
      init.signal?.throwIfAborted();
      return messageOf(error instanceof Error && error.cause ? error.cause : error);
    } finally {
      clearTimeout(timer);
    }
  }

  #unreachable(lastProblem: string): Error {
    return new ClusterUnreachableError(
      `No node at ${this.urls.join(', ')} answered within ${this.timeoutMs} ms (${lastProblem}). ` +
        'Start one with "taskraft dev", or set TASKRAFT_URL to the MCP URL of a node',
    );
  }
}

function accepted(reply: HttpReply): HttpReply {
  // The MCP SDK mends one kind of 400 itself, by sending the headers that a tool's schema asks for.
  if (reply.status === 200 || (reply.status === 400 && errorIn(reply)?.code === HEADER_MISMATCH)) return reply;
  throw refusal(reply);
}

function refusal(reply: HttpReply): Error {
  const error = errorIn(reply);
  const message = error?.message ?? `HTTP ${reply.status}: ${reply.body.slice(0, 200)}`;
  if (reply.status === 401 || reply.status === 403) {
    return new AuthenticationError(`The cluster refused the client's token: ${message}`);
  }
  return error ? new RpcError(error.code, message, error.data) : new TaskraftError(message);
}

function retryAfterMs(reply: HttpReply): number {
  const data = errorIn(reply)?.data;
  const asked = isRecord(data) ? Number(data.retryAfterMs) : NaN;
  return asked > 0 ? asked : MAX_PAUSE_MS;
}

function errorIn(reply: HttpReply): Failure | undefined {
  try {
    const { error } = JSON.parse(reply.body) as { error?: Failure };
    return typeof error?.code === 'number' ? error : undefined;
  } catch {
    return undefined;
  }
}
