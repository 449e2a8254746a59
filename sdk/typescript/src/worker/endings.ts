// What a handler's exception means for its task.

import { wholeMs } from '../duration.js';
import { GiveBack, messageOf, RetryableError, RpcError, ToolError } from '../errors.js';
import { stringify } from '../json.js';
import { warn } from '../log.js';
import { INTERNAL_ERROR } from '../mcp.js';
import type { Ending } from './protocol.js';
import type { Run } from './run.js';

export function endingFor(error: unknown, run: Run): Ending {
  try {
    return describe(error, run);
  } catch (invalid) {
    // The error itself cannot be sent, as when its data is not JSON.
    return describe(invalid, run);
  }
}

function describe(error: unknown, run: Run): Ending {
  // The child refuses a string with half of a surrogate pair.
  const message = messageOf(error).toWellFormed();
  if (error instanceof GiveBack) return { give_back: { delay_ms: wholeMs(error.delayMs, 'delayMs'), reason: message } };
  if (run.isStopped) return { stopped: true };
  if (error instanceof RetryableError) {
    const after = error.afterMs === undefined ? undefined : wholeMs(error.afterMs, 'afterMs');
    return { failure: { code: INTERNAL_ERROR, message, retryable: true, retry_after_ms: after } };
  }
  if (error instanceof RpcError) {
    if (!Number.isSafeInteger(error.code)) throw new RangeError("An RpcError's code must be an integer");
    const data = error.data === undefined ? undefined : stringify(error.data, "The error's data");
    return { failure: { code: error.code, message, data } };
  }
  if (!(error instanceof ToolError)) {
    const { kind, name, task_id } = run.start;
    warn(`The ${kind} ${name} threw${task_id ? ` in the task ${task_id}` : ''}`, error);
  }
  return { tool_error: message };
}
