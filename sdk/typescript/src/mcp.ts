// The few shapes of MCP that both workers and clients use.

export const LOG_LEVELS = ['debug', 'info', 'notice', 'warning', 'error', 'critical', 'alert', 'emergency'] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];

export const INVALID_PARAMS = -32602;
export const INTERNAL_ERROR = -32603;
export const CANCELLED = 7001;

/** MCP's `CallToolResult`. */
export interface ToolResult {
  content: { type: string; [member: string]: unknown }[];
  structuredContent?: unknown;
  isError?: boolean;
  _meta?: Record<string, unknown>;
}

export interface Failure {
  code: number;
  message: string;
  data?: unknown;
}

/** How a task ended. `T` is the type that you expect of its structured content, and is not checked. */
export type Outcome<T = unknown> =
  | {
      ok: true;
      taskId: string;
      /** The result's text blocks, one on each line. */
      text: string;
      /** The result's `structuredContent`. */
      value: T;
      result: ToolResult;
    }
  | {
      ok: false;
      taskId: string;
      /** What went wrong. */
      text: string;
      /** The result, if the task completed with `isError`. */
      result?: ToolResult;
      /** The error, if the task failed. A cancelled task has the code 7001. */
      error?: Failure;
    };

export function textOf(result: ToolResult): string {
  // A wrapped server may have left `content` out.
  const blocks = Array.isArray(result.content) ? result.content : [];
  return blocks.flatMap((block) => (block.type === 'text' ? [block.text] : [])).join('\n');
}

export function completed<T>(taskId: string, result: ToolResult): Outcome<T> {
  const text = textOf(result);
  if (result.isError) return { ok: false, taskId, text, result };
  return { ok: true, taskId, text, value: result.structuredContent as T, result };
}

export function failed(taskId: string, error: Failure): Outcome<never> {
  return { ok: false, taskId, text: error.message, error };
}
