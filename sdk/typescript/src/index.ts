export {
  AuthenticationError,
  BinaryNotFoundError,
  ClusterUnreachableError,
  DuplicateKeyError,
  GiveBack,
  InsideStepError,
  NotJsonError,
  RetryableError,
  RpcError,
  StepError,
  StoppedError,
  TaskraftError,
  ToolError,
} from './errors.js';
export type { AsJson } from './json.js';
export type { LogLevel, Outcome, ToolResult } from './mcp.js';
export type { Schema } from './schema.js';
export type { Handle } from './worker/handle.js';
export type { PromptOptions } from './worker/prompts.js';
export type { ResourceOptions } from './worker/resources.js';
export type { Caller, Task } from './worker/task.js';
export type { ToolOptions } from './worker/tools.js';
export { Worker, type WorkerOptions } from './worker/worker.js';
