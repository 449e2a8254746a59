// All that this library reads of `McpServer` beyond its public API. It is why the peer dependency is pinned.

import type { Implementation, McpServer, RegisteredTool, ServerContext } from '@modelcontextprotocol/server';
import { TaskraftError } from '../errors.js';

interface Internals {
  _registeredTools?: Record<string, RegisteredTool>;
  server: {
    _serverInfo: Implementation;
    _requestStateVerify?: (state: string, context: ServerContext) => unknown;
  };
}

function internalsOf(server: McpServer): Internals {
  return server as unknown as Internals;
}

export function registeredTool(server: McpServer, name: string): RegisteredTool | undefined {
  const tools = internalsOf(server)._registeredTools;
  if (!tools) throw new TaskraftError('attach needs a function that returns an McpServer of the MCP SDK 2.6');
  return Object.hasOwn(tools, name) ? tools[name] : undefined;
}

export function serverName(server: McpServer): string {
  return internalsOf(server).server._serverInfo.name;
}

/** What the server would give a handler for the `requestState` that the handler returned. */
export async function decodeRequestState(server: McpServer, state: string, context: ServerContext): Promise<unknown> {
  return (await internalsOf(server).server._requestStateVerify?.(state, context)) ?? state;
}
