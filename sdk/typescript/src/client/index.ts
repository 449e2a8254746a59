// A client for backends: it starts tasks, and follows them from any process.

import { wholeMs } from '../duration.js';
import type { Outcome } from '../mcp.js';
import { Connection, type InputRequest, nodesAt, urlsFrom } from './connection.js';
import { formResult, type OnQuestion, RemoteTask, toQuestion } from './remote-task.js';

export type { OutputEntry, Question, RemoteTask, TaskStatus } from './remote-task.js';

export interface ClientOptions {
  /** The MCP URLs of one or more nodes. The default is `TASKRAFT_URL`, or else `http://127.0.0.1:7700/mcp`. */
  url?: string | string[];
  /** The default is `TASKRAFT_TOKEN`. */
  token?: string;
  /** With a gateway key, the user to act for. */
  subject?: string;
  /** With a gateway key that is not limited to one tenant, that user's tenant. */
  tenant?: string;
  /** The MCP capabilities to declare besides elicitation, such as `{ sampling: {} }`. */
  capabilities?: Record<string, unknown>;
  /** How long one request may go on trying the nodes. The default is 45 seconds. */
  timeoutMs?: number;
}

export interface StartOptions {
  /** While the task is kept, the same key, tool and arguments give the same task. The default is a random key. */
  idempotencyKey?: string;
  /** The task starts no sooner than this. */
  delayMs?: number;
  /** Among the caller's own queued tasks, the highest starts first. */
  priority?: number;
  /** Further members of the call's `_meta`, such as `traceparent`. */
  meta?: Record<string, unknown>;
  /** Answers the forms of the tool's `prepare`, and in `call` also those of the task. */
  onQuestion?: OnQuestion;
  signal?: AbortSignal;
}

/** It moves to the next URL when a node fails. It holds nothing open, and needs no closing. */
export class Client {
  readonly #connection: Connection;

  constructor(options: ClientOptions = {}) {
    this.#connection = new Connection(nodesAt(urlsFrom(options.url), options.timeoutMs), {
      token: options.token ?? process.env.TASKRAFT_TOKEN,
      tenant: options.tenant,
      subject: options.subject,
      capabilities: { elicitation: { form: {}, url: {} }, ...options.capabilities },
    });
  }

  /** Starts a task, and returns once the cluster has stored it. Arguments that the node refuses give a `ToolError`. */
  async start<T = unknown>(tool: string, args: object = {}, options: StartOptions = {}): Promise<RemoteTask<T>> {
    const { idempotencyKey, delayMs, priority, onQuestion, signal } = options;
    const meta = { ...options.meta };
    if (idempotencyKey !== undefined) meta['taskraft/idempotencyKey'] = idempotencyKey;
    if (delayMs !== undefined) meta['taskraft/delayMs'] = wholeMs(delayMs, 'delayMs');
    if (priority !== undefined) meta['taskraft/priority'] = priority;
    const elicit = async (key: string, request: InputRequest) => {
      if (!onQuestion) throw new TypeError(`The tool ${tool} asks a question before it starts, so give onQuestion`);
      return formResult(await onQuestion(toQuestion(key, request)));
    };
    const created = await this.#connection.create({ tool, args, meta, elicit }, signal);
    return this.task(created.taskId);
  }

  /** Starts a task, and waits for its end. */
  async call<T = unknown>(tool: string, args: object = {}, options: StartOptions = {}): Promise<Outcome<T>> {
    const task = await this.start<T>(tool, args, options);
    return task.wait(options);
  }

  /** The task with this id. This sends no request. */
  task<T = unknown>(id: string): RemoteTask<T> {
    return new RemoteTask(this.#connection, id);
  }
}
