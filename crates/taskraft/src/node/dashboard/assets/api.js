// The node's API: the types of its replies, the admin token, and polling.

import { redraw } from "./dom.js";
import { quoteMembers } from "./json.js";

/** @typedef {{queued: number, running: number, suspended: number}} TaskCounts */
/**
 * @typedef {{id: string, address: string, role: "leader" | "follower" | "learner",
 *   health: "ready" | "unready" | "unreachable", applied_index: number, lag: number, version: string,
 *   free_bytes: number, short_of_disk: boolean, digest: string, digest_index: number}} Member
 */
/**
 * @typedef {{id: string, name: string, node_id: string, state: "active" | "draining" | "detached" | "silent",
 *   slots: number, busy_slots: number, tools: string[], server: string, message: string}} Worker
 */
/**
 * What the key may do. A key that is limited to a tenant names it, and gets only that tenant's part of each reply.
 * @typedef {{read_only: boolean, tenant: string}} Access
 */
/**
 * @typedef {{cluster_id: string, node_id: string, has_quorum: boolean, term: number, pressure: number,
 *   format: number, members: Member[], workers: Worker[], tools: string[], tasks: TaskCounts, access: Access}} Status
 */
/**
 * @typedef {{at_ms: number, created: number, ended: number, failed: number, tasks: TaskCounts,
 *   p50_ms: number | null, p99_ms: number | null, pressure: number}} Sample
 */
/**
 * @typedef {{name: string, tenant: string, mode: string, retry_safe: boolean, workers: number, queued: number,
 *   running: number, server: string, shadowed_by: string}} Tool
 */
/**
 * @typedef {{name: string, tenant: string, title: string, version: string, isolation: string, stateful: boolean,
 *   workers: number, tools: number, prompts: number, resources: number, queued: number, running: number,
 *   homes: number, message: string, shadowed_tools: string[]}} Server
 */
/**
 * @typedef {{name: string, weight: number, max_running: number, max_open: number, max_stored_bytes: number,
 *   create_rate: number, poll_rate: number, tools: string[] | null, open_tasks: number, running_tasks: number,
 *   stored_bytes: number, servers: string[] | null, suspended: boolean}} Tenant
 */
/** @typedef {"queued" | "running" | "waiting" | "input_required" | "completed" | "failed" | "cancelled"} State */
/**
 * @typedef {{id: string, tenant: string, subject: string, tool: string, state: State, message: string,
 *   created_at_ms: number, updated_at_ms: number, attempt: number, max_attempts: number, worker: string,
 *   progress: number | null, total: number | null, retry_of: string, server: string, parent: string,
 *   children: number, wakes_at_ms: number | null, last_output: number}} Task
 */
/** @typedef {{text: string, whole_bytes: number}} Json */
/** @typedef {{at_ms: number, kind: string, detail: string}} TaskEvent */
/** @typedef {{key: string, request: Json | null, answer: Json | null, open: boolean}} Question */
/** @typedef {{key: string, content: string} | {key: string, decline: true}} Answer */
/**
 * An entry without `text` has JSON, whose text is `data`.
 * @typedef {{sequence: number, at_ms: number, level: string, text: string | null, data: string}} OutputEntry
 */
/** @typedef {{entries: OutputEntry[], dropped: number, has_more: boolean, ended: boolean}} OutputPage */
/**
 * @typedef {Task & {history: TaskEvent[], params: Json | null, result: Json | null, error: Json | null,
 *   questions: Question[], stale: boolean}} TaskDetail
 */
/** @typedef {{tasks: Task[], next_page_token: string, stale: boolean}} TaskList */
/**
 * @typedef {{status: Status, activity: {samples: Sample[]}, tools: {tools: Tool[], next_page_token: string},
 *   tenants: {tenants: Tenant[], next_page_token: string}, tasks: TaskList,
 *   servers: {servers: Server[], next_page_token: string}}} Replies
 */
/** @typedef {Record<string, string | number | string[] | undefined>} Query */
/** @template T @typedef {{items: T[], isComplete: boolean}} Listing */

export const POLL_INTERVAL_MS = 1000;
const TOKEN_KEY = "taskraft.token";
/** This is a little longer than a node waits for a quorum. */
const TIMEOUT_MS = 25_000;
/** How long the node holds a request for output that is not written yet. It must be well under the timeout. */
const OUTPUT_WAIT = "10s";
const MAX_PAGES = 10;
/** A page shows only this much of each of a task's payloads. */
const MAX_PAYLOAD_BYTES = 256 * 1024;
/** A smaller offset is noise, because the Date header has only whole seconds and the node caches it. */
const DATE_HEADER_ERROR_MS = 3000;

let clockOffsetMs = 0;

export class ApiError extends Error {
  /** @param {number} status Zero if the node did not answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  /** @param {string} value */
  set: (value) => sessionStorage.setItem(TOKEN_KEY, value),
  clear: () => sessionStorage.removeItem(TOKEN_KEY),
};

/** The time on the node, so that ages are right on a machine whose clock is wrong. */
export function now() {
  return Date.now() + clockOffsetMs;
}

/** @param {Task} task */
export function hasEnded(task) {
  return ["completed", "failed", "cancelled"].includes(task.state);
}

/**
 * @param {"GET" | "POST"} method
 * @param {string} path The part of the URL after `v1/`.
 * @param {{signal?: AbortSignal, body?: object, parse?: (text: string) => unknown}} options
 * @returns {Promise<any>} Rejects with an ApiError.
 */
async function request(method, path, { signal, body, parse = JSON.parse } = {}) {
  const bearer = token.get();
  let response;
  /** @type {any} */
  let reply;
  try {
    response = await fetch(`v1/${path}`, {
      method,
      headers: {
        ...(bearer && { Authorization: `Bearer ${bearer}` }),
        ...(body && { "Content-Type": "application/json" }),
      },
      body: body && JSON.stringify(body),
      signal: AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), ...(signal ? [signal] : [])]),
    });
    reply = parse(await response.text());
  } catch {
    if (!response || response.ok) throw new ApiError(0, "The node does not answer");
  }
  if (!response.ok) {
    throw new ApiError(response.status, reply?.error?.message ?? `The answer was HTTP ${response.status}`);
  }
  const offsetMs = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  clockOffsetMs = Math.abs(offsetMs) > DATE_HEADER_ERROR_MS ? offsetMs : 0;
  return reply;
}

/**
 * Empty values are left out, and a list has commas between its items.
 * @template {keyof Replies} Path
 * @param {Path} path
 * @param {Query} query
 * @param {AbortSignal} signal
 * @returns {Promise<Replies[Path]>}
 */
export function get(path, query, signal) {
  const parameters = Object.entries(query).map(([name, value]) => [name, String(value ?? "")]);
  const search = new URLSearchParams(parameters.filter(([, text]) => text)).toString();
  return request("GET", search ? `${path}?${search}` : path, { signal });
}

/**
 * With `max_json_bytes` the payloads come as text, so no number in them loses digits to the browser's parser.
 * @param {string} id
 * @param {AbortSignal} signal
 * @returns {Promise<TaskDetail>}
 */
export function getTask(id, signal) {
  return request("GET", `tasks/${encodeURIComponent(id)}?max_json_bytes=${MAX_PAYLOAD_BYTES}`, { signal });
}

/**
 * Waits for the entries after the one numbered `after`.
 * @param {string} id
 * @param {number} after
 * @param {AbortSignal} signal
 * @returns {Promise<OutputPage>}
 */
export function getOutput(id, after, signal) {
  // This call has no `max_json_bytes`, so each `entries[].data` comes as JSON, whose numbers the parser would round.
  const parse = (/** @type {string} */ text) => JSON.parse(quoteMembers(text, "data", 3));
  return request("GET", `tasks/${encodeURIComponent(id)}/output?after=${after}&wait=${OUTPUT_WAIT}`, { signal, parse });
}

/** @param {string} id @param {Answer} answer @returns {Promise<Task>} */
export function answerTask(id, answer) {
  return request("POST", `tasks/${encodeURIComponent(id)}/answer`, { body: answer });
}

/** @param {string} id @param {"cancel" | "retry"} action @returns {Promise<Task>} */
export function actOnTask(id, action) {
  return request("POST", `tasks/${encodeURIComponent(id)}/${action}`);
}

/**
 * @template T
 * @param {(page_token: string) => Promise<[T[], string]>} loadPage
 * @returns {Promise<Listing<T>>}
 */
async function loadAllPages(loadPage) {
  const items = [];
  let pageToken = "";
  for (let pages = 0; pages < MAX_PAGES; pages++) {
    const [more, next] = await loadPage(pageToken);
    items.push(...more);
    if (!next) return { items, isComplete: true };
    pageToken = next;
  }
  return { items, isComplete: false };
}

/** @param {AbortSignal} signal */
export function listTools(signal) {
  return loadAllPages(async (page_token) => {
    const page = await get("tools", { page_token }, signal);
    return [page.tools, page.next_page_token];
  });
}

/** @param {AbortSignal} signal */
export function listServers(signal) {
  return loadAllPages(async (page_token) => {
    const page = await get("servers", { page_token }, signal);
    return [page.servers, page.next_page_token];
  });
}

/** @param {AbortSignal} signal */
export function listTenants(signal) {
  return loadAllPages(async (page_token) => {
    const page = await get("tenants", { page_token }, signal);
    return [page.tenants, page.next_page_token];
  });
}

/**
 * Polls for a value while the page is visible. After an error it keeps the last value that it got.
 * @template T
 */
export class Poller {
  /** @type {T | undefined} */
  value;
  /** @type {ApiError | undefined} */
  error;
  /** @type {AbortController | undefined} */
  #running;
  #load;
  #intervalMs;
  #isWanted;

  /**
   * @param {(signal: AbortSignal) => Promise<T>} load
   * @param {number} intervalMs
   * @param {() => boolean} isWanted Once this is false, polling stops until the next `restart`.
   */
  constructor(load, intervalMs = POLL_INTERVAL_MS, isWanted = () => true) {
    this.#load = load;
    this.#intervalMs = intervalMs;
    this.#isWanted = isWanted;
  }

  /** Loads the value at once, and ignores the reply to any earlier request. */
  restart() {
    this.stop();
    this.#running = new AbortController();
    this.#poll(this.#running.signal);
  }

  stop() {
    this.#running?.abort();
  }

  /** @param {AbortSignal} signal */
  async #poll(signal) {
    while (!signal.aborted && !document.hidden && this.#isWanted()) {
      const outcome = await this.#load(signal).then(
        (value) => ({ value, error: undefined }),
        (error) => ({ error }),
      );
      if (signal.aborted) return;
      Object.assign(this, outcome);
      redraw();
      await new Promise((resolve) => setTimeout(resolve, this.#intervalMs));
    }
  }
}
