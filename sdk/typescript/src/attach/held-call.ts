// Serves a client that has no Tasks extension, by keeping its call open until the task ends or asks.

import type { CallToolResult, InputRequests, InputRequiredResult, ServerContext } from '@modelcontextprotocol/server';
import type { Connection, WireTask } from '../client/connection.js';
import { hasEnded, Pauses } from '../client/polling.js';
import { ToolError } from '../errors.js';

/** A question goes to the client as `taskraft/TASK_ID/KEY`, so that any replica can find the task from the answer. */
const ANSWER_KEY = /^taskraft\/(?<taskId>[^/]+)\/(?<key>.+)$/s;

/** If the call has come back with answers, this passes them on and returns their task's id. */
export async function deliverAnswers(connection: Connection, context: ServerContext): Promise<string | undefined> {
  let taskId: string | undefined;
  const answers: [string, object][] = [];
  for (const [name, response] of Object.entries(context.mcpReq.inputResponses ?? {})) {
    const parts = ANSWER_KEY.exec(name)?.groups;
    taskId ??= parts?.taskId;
    if (parts?.key && parts.taskId === taskId) answers.push([parts.key, response as object]);
  }
  if (taskId) await connection.update(taskId, Object.fromEntries(answers), context.mcpReq.signal);
  return taskId;
}

export async function holdCall(
  connection: Connection,
  taskId: string,
  context: ServerContext,
): Promise<CallToolResult | InputRequiredResult> {
  const { signal, _meta } = context.mcpReq;
  const pauses = new Pauses();
  const reportProgress = progressReporter(context);
  try {
    for (;;) {
      const task = await connection.get(taskId, {}, signal);
      if (hasEnded(task)) return resultOf(task);
      if (task.status === 'input_required') return await questionsOf(connection, task);
      await reportProgress(task);
      await pauses.wait(task, signal);
    }
  } catch (error) {
    // Without an idempotency key, a client that has left has no way back to its task.
    if (signal.aborted && _meta?.['taskraft/idempotencyKey'] === undefined) await connection.cancel(taskId);
    throw error;
  }
}

function resultOf(task: WireTask): CallToolResult {
  if (!task.result) throw new ToolError(task.error?.message ?? 'The task was cancelled');
  const { content, structuredContent, isError, _meta } = task.result;
  return { content, structuredContent, isError, _meta } as CallToolResult;
}

async function questionsOf(connection: Connection, task: WireTask): Promise<InputRequiredResult> {
  const answerable = Object.entries(task.inputRequests ?? {});
  if (answerable.length === 0) {
    await connection.cancel(task.taskId);
    throw new ToolError('The tool asked a question that this client did not declare the capability to answer');
  }
  const named = answerable.map(([key, request]) => [`taskraft/${task.taskId}/${key}`, request]);
  return { resultType: 'input_required', inputRequests: Object.fromEntries(named) as InputRequests };
}

function progressReporter({ mcpReq }: ServerContext): (task: WireTask) => Promise<void> {
  const progressToken = mcpReq._meta?.progressToken;
  let reported = -Infinity;
  return async (task) => {
    const now = task._meta?.['taskraft/progress'] as { progress: number; total?: number } | undefined;
    // MCP requires progress to grow with each notification.
    if (progressToken === undefined || !now || now.progress <= reported) return;
    reported = now.progress;
    const params = { ...now, progressToken, message: task.statusMessage };
    await mcpReq.notify({ method: 'notifications/progress', params });
  };
}
