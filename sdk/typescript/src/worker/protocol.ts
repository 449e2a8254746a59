// The messages of docs/pipe.md.

/** A string that holds JSON. */
export type JsonText = string;

export type Kind = 'tool' | 'prompt' | 'resource';
export type Entry = 'main' | 'prepare' | 'complete';

export interface Listing {
  kind: Kind;
  definition: JsonText;
  completes?: boolean;
  options?: Record<string, unknown>;
}

export interface Start {
  type: 'start';
  run: number;
  kind: Kind;
  name: string;
  entry: Entry;
  params: JsonText;
  attempt: number;
  tenant: string;
  subject: string;
  claims: JsonText;
  client_capabilities: JsonText;
  task_id?: string;
  session?: string;
  traceparent?: string;
  checkpoint?: JsonText;
  variables?: Record<string, string>;
}

export interface Answer {
  response: JsonText;
  is_error: boolean;
  timed_out: boolean;
}

export interface Reply {
  type: 'reply';
  run: number;
  id: number;
  error?: { code: number; message: string };
  pending?: boolean;
  execute?: boolean;
  value?: JsonText;
  failure?: string;
  child?: { task_id: string; result?: JsonText; failure?: { code: number; message: string; data?: JsonText } };
  index?: number;
  answer?: Answer;
}

export interface Exit {
  type: 'exit';
  error?: { code: string; message: string };
}

export type FromChild =
  { type: 'attached' } | { type: 'ping' } | { type: 'stop'; run: number; task_ended: boolean } | Start | Reply | Exit;

export interface ToChild {
  type: string;
  [member: string]: unknown;
}

export type Ending =
  | { result: JsonText }
  | { tool_error: string }
  | { failure: { code: number; message: string; data?: JsonText; retryable?: boolean; retry_after_ms?: number } }
  | { give_back: { delay_ms: number; reason: string } }
  | { suspend: true }
  | { stopped: true };
