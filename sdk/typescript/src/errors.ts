import { inspect } from 'node:util';

/** The base of every error that this library defines. */
export class TaskraftError extends Error {
  constructor(message: string, options?: ErrorOptions) {
    super(message, options);
    this.name = new.target.name;
  }
}

/** The `taskraft` binary is neither at `TASKRAFT_BIN` nor on the `PATH`. */
export class BinaryNotFoundError extends TaskraftError {}

/** No node answered in time, or the addresses cannot be used. */
export class ClusterUnreachableError extends TaskraftError {}

/** The cluster refused the key. */
export class AuthenticationError extends TaskraftError {}

/** A handler used one key for two of its steps, timers, calls or questions. */
export class DuplicateKeyError extends TaskraftError {}

/** A value that has to be stored or sent cannot be written as JSON. */
export class NotJsonError extends TaskraftError {}

/** A step's function used `step`, `sleep`, `call` or `first`. */
export class InsideStepError extends TaskraftError {}

/** A step's function threw, in this run or in an earlier one. Only the first run has the `cause`. */
export class StepError extends TaskraftError {}

/** The reason of an aborted `task.signal`. */
export class StoppedError extends TaskraftError {
  /** Whether the task is known to have ended, so that no later attempt will continue its work. */
  taskEnded = false;
}

/** Throw this to complete the task with a message for the model. Unlike other errors, it is not logged. */
export class ToolError extends TaskraftError {}

/** A JSON-RPC error. Throw it to fail the task. A client throws it when the cluster refuses a request. */
export class RpcError extends TaskraftError {
  readonly code: number;
  readonly data: unknown;

  constructor(code: number, message: string, data?: unknown) {
    super(message);
    this.code = code;
    this.data = data;
  }
}

/** Throw this after a temporary fault. A retry-safe task with attempts left runs again, and any other task fails. */
export class RetryableError extends TaskraftError {
  /** How long to wait before the next attempt, in place of the usual backoff. */
  readonly afterMs: number | undefined;

  constructor(message: string, options?: ErrorOptions & { afterMs?: number }) {
    super(message, options);
    this.afterMs = options?.afterMs;
  }
}

/**
 * Throw this if the call cannot start now. It waits for `delayMs`, and uses no attempt.
 *
 * **It is a promise that nothing has run,** because the cluster runs the tool again even if it is not retry-safe.
 */
export class GiveBack extends TaskraftError {
  readonly delayMs: number;

  constructor(reason: string, options?: ErrorOptions & { delayMs?: number }) {
    super(reason, options);
    this.delayMs = options?.delayMs ?? 1000;
  }
}

export function messageOf(error: unknown): string {
  if (error instanceof Error) return String(error.message || error.name);
  return typeof error === 'string' ? error : inspect(error);
}
