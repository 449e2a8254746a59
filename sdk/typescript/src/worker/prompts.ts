// Prompts. Their requests are always direct calls.

import { RpcError } from '../errors.js';
import { stringify } from '../json.js';
import { INVALID_PARAMS } from '../mcp.js';
import { type Parsed, type Schema, toJsonSchema, validate } from '../schema.js';
import { type Description, describedBy, type Handler, type Item } from './catalog.js';
import { type Completers, completionHandler } from './completions.js';
import type { Task } from './task.js';

export interface PromptOptions<Args = Schema | undefined> extends Description {
  /** The schema of an object. MCP sends every argument as a string. */
  argsSchema?: Args;
  complete?: Completers;
}

/** One message from the user, or MCP's `GetPromptResult`. */
type Returned = string | { messages: object[]; description?: string };

export type PromptHandler<Args> = (
  args: Parsed<Args, Record<string, string>>,
  task: Task,
) => Returned | Promise<Returned>;

interface ObjectSchema {
  properties?: Record<string, { title?: string; description?: string }>;
  required?: string[];
}

export function promptItem(name: string, options: PromptOptions, handler: PromptHandler<undefined>): Item {
  const { argsSchema, complete } = options;
  const definition = { name, ...describedBy(options), arguments: argsSchema && listArguments(argsSchema) };
  const main: Handler = async (params, task) => {
    const args = await validate(argsSchema, params.arguments ?? {}, invalidArguments);
    const returned = await handler(args as Record<string, string>, task);
    return stringify(typeof returned === 'string' ? fromUser(returned) : returned, `The result of the prompt ${name}`);
  };
  return {
    name,
    listing: {
      kind: 'prompt',
      definition: stringify(definition, `The definition of the prompt ${name}`),
      completes: complete !== undefined,
    },
    handlers: { main, complete: completionHandler(complete) },
  };
}

function listArguments(schema: Schema): object[] {
  const { properties = {}, required = [] }: ObjectSchema = toJsonSchema(schema, 'input');
  return Object.entries(properties).map(([name, { title, description }]) => {
    return { name, title, description, required: required.includes(name) };
  });
}

function invalidArguments(problems: string): Error {
  return new RpcError(INVALID_PARAMS, `Invalid arguments: ${problems}`);
}

function fromUser(text: string): Returned {
  return { messages: [{ role: 'user', content: { type: 'text', text } }] };
}
