// Suggestions for the arguments of prompts, and for the variables of resource templates.

import { stringify } from '../json.js';
import type { Handler } from './catalog.js';
import type { Task } from './task.js';

/** MCP allows no more in one result. */
const MAX_VALUES = 100;

/** For each argument, a function that gets what the user has typed and the other arguments so far. */
export type Completers = Record<
  string,
  (typed: string, others: Record<string, string>, task: Task) => string[] | Promise<string[]>
>;

interface CompleteParams {
  argument?: { name?: string; value?: string };
  context?: { arguments?: Record<string, string> };
}

export function completionHandler(completers: Completers = {}): Handler {
  return async ({ argument, context }: CompleteParams, task) => {
    const name = argument?.name ?? '';
    const complete = Object.hasOwn(completers, name) ? completers[name] : undefined;
    const all = (await complete?.(argument?.value ?? '', context?.arguments ?? {}, task)) ?? [];
    const completion = { values: all.slice(0, MAX_VALUES), total: all.length, hasMore: all.length > MAX_VALUES };
    return stringify({ completion }, `A completion of "${name}"`);
  };
}
