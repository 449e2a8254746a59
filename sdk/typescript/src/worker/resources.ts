// Resources and resource templates. Their requests are always direct calls.

import { stringify } from '../json.js';
import { type Description, describedBy, type Handler, type Item } from './catalog.js';
import { type Completers, completionHandler } from './completions.js';
import type { Task } from './task.js';

export interface ResourceOptions extends Description {
  /** The default is the URI. */
  name?: string;
  mimeType?: string;
  annotations?: Record<string, unknown>;
  complete?: Completers;
}

/** Text, bytes, or MCP's `ReadResourceResult`. */
type Returned = string | Uint8Array | { contents: object[] };

export type ResourceHandler = (variables: Record<string, string>, task: Task) => Returned | Promise<Returned>;

export function resourceItem(uri: string, options: ResourceOptions, handler: ResourceHandler): Item {
  const { name = uri, mimeType, annotations, complete } = options;
  const address = uri.includes('{') ? { uriTemplate: uri } : { uri };
  const definition = { ...address, name, ...describedBy(options), mimeType, annotations };
  const main: Handler = async (params, task, start) => {
    const returned = await handler(start.variables ?? {}, task);
    return stringify(toResult(returned, { uri: params.uri, mimeType }), `The result of the resource ${uri}`);
  };
  return {
    name: uri,
    listing: {
      kind: 'resource',
      definition: stringify(definition, `The definition of the resource ${uri}`),
      completes: complete !== undefined,
    },
    handlers: { main, complete: completionHandler(complete) },
  };
}

function toResult(returned: Returned, members: object): { contents: object[] } {
  if (typeof returned === 'string') return { contents: [{ ...members, text: returned }] };
  if (returned instanceof Uint8Array)
    return { contents: [{ ...members, blob: Buffer.from(returned).toString('base64') }] };
  return returned;
}
