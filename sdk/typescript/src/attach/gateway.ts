// The gateway's half of an attached server: it turns calls into tasks, and serves `tasks/*` from the cluster.

import {
  CLIENT_CAPABILITIES_META_KEY,
  type CallToolResult,
  type InputRequiredResult,
  type McpServer,
  ProtocolError,
  type ServerContext,
  type ServerExtensionContext,
} from '@modelcontextprotocol/server';
import {
  declaresTasksExtension,
  type DetailedTask,
  TASKS_EXTENSION_ID,
  TasksExtension,
  type TaskStore,
} from '@modelcontextprotocol/server/ext/tasks';
import { Connection } from '../client/connection.js';
import type { Nodes } from '../client/failover.js';
import { AuthenticationError, RpcError, ToolError } from '../errors.js';
import { isRecord } from '../json.js';
import { warn } from '../log.js';
import { INTERNAL_ERROR } from '../mcp.js';
import { deliverAnswers, holdCall } from './held-call.js';
import { registeredTool } from './internals.js';
import { ANONYMOUS } from './subject.js';

/** Holds a call's arguments as the server's middleware left them, before the tool's schema has transformed them. */
const ARGUMENTS = Symbol('taskraft.arguments');
type CallContext = ServerContext & { [ARGUMENTS]?: object };

export interface GatewaySettings {
  nodes: Nodes;
  token: string | undefined;
  tools: ReadonlySet<string>;
  subjectOf: (context: ServerContext) => string;
}

export class Gateway {
  readonly #settings: GatewaySettings;
  readonly #servers = new WeakSet<McpServer>();

  constructor(settings: GatewaySettings) {
    this.#settings = settings;
  }

  install(server: McpServer): void {
    if (this.#servers.has(server)) return;
    this.#servers.add(server);
    this.#serveTaskMethods(server);
    // It is added last, so all of the server's own middleware runs before it.
    server.server.use('tools/call', (request, context, next) => {
      const name = String(request.params?.name);
      const tool = this.#settings.tools.has(name) ? registeredTool(server, name) : undefined;
      if (!tool) return next(request, context);
      // The server still checks that the tool is enabled and that the arguments fit, and then calls this.
      tool.executor = (_, inner) => hidingFaults(() => this.#call(server, name, inner));
      return next(request, { ...context, [ARGUMENTS]: request.params?.arguments } as CallContext);
    });
  }

  /**
   * The SDK's extension checks the three methods' requests. It is meant for a server's constructor, and its store is
   * not told of the request, so each request gets an extension with a store of its own.
   */
  #serveTaskMethods(server: McpServer): void {
    server.server.registerCapabilities({ extensions: { [TASKS_EXTENSION_ID]: {} } });
    for (const [method, { schemas }] of handlersOf({})) {
      server.server.setRequestHandler(method, schemas, (params, context) => {
        const store = storeFor(() => this.#connect(server, context), context);
        return handlersOf(store).get(method)?.handle(params, context) as never;
      });
    }
  }

  async #call(server: McpServer, tool: string, context: CallContext): Promise<CallToolResult | InputRequiredResult> {
    const connection = this.#connect(server, context);
    const create = () => connection.create({ tool, args: context[ARGUMENTS] ?? {}, meta: metaOf(context) });
    if (declaresTasksExtension(context))
      return { ...(await create()), resultType: 'task' } as unknown as CallToolResult;
    const taskId = (await deliverAnswers(connection, context)) ?? (await create()).taskId;
    return holdCall(connection, taskId, context);
  }

  #connect(server: McpServer, context: ServerContext): Connection {
    const { nodes, token, subjectOf } = this.#settings;
    const subject = subjectOf(context);
    if (typeof subject !== 'string') throw new TypeError('The subject function of attach must return a string');
    if (!token && subject !== ANONYMOUS) {
      throw new AuthenticationError("Set TASKRAFT_GATEWAY_TOKEN. Without it, users could read each other's tasks");
    }
    const envelope: Record<string, unknown> | undefined = context.mcpReq.envelope;
    const declared = envelope ? envelope[CLIENT_CAPABILITIES_META_KEY] : server.server.getClientCapabilities();
    // The MCP client owns `extensions`, and `tasks` is the 2025 form of them.
    const capabilities = { ...(isRecord(declared) && declared), extensions: undefined, tasks: undefined };
    // The server's SDK cannot write a `bigint`, so replies are parsed in the usual way.
    return new Connection(nodes, { token, subject: token && subject, capabilities }, JSON.parse);
  }
}

type SetHandler = ServerExtensionContext['setRequestHandler'];
type MethodHandler = { schemas: Parameters<SetHandler>[1]; handle: Parameters<SetHandler>[2] };

function handlersOf(store: Partial<TaskStore>): Map<string, MethodHandler> {
  const handlers = new Map<string, MethodHandler>();
  const setRequestHandler = (method: string, schemas: MethodHandler['schemas'], handle: MethodHandler['handle']) => {
    handlers.set(method, { schemas, handle });
  };
  new TasksExtension(store as TaskStore).setup({ setRequestHandler, use() {} } as unknown as ServerExtensionContext);
  return handlers;
}

/** The cluster checks the owner, and answers anyone else as it does for an unknown task. */
function storeFor(connect: () => Connection, context: ServerContext): Omit<TaskStore, 'create'> {
  const { signal } = context.mcpReq;
  return {
    get: (id) => hidingFaults(async () => (await connect().get(id, metaOf(context), signal)) as DetailedTask),
    update: (id, responses) =>
      hidingFaults(() =>
        connect()
          .update(id, responses, signal)
          .then(() => true),
      ),
    cancel: (id) =>
      hidingFaults(() =>
        connect()
          .cancel(id)
          .then(() => true),
      ),
  };
}

function metaOf(context: ServerContext): Record<string, unknown> {
  const traceparent = context.http?.req?.headers.get('traceparent') ?? undefined;
  return { traceparent, ...context.mcpReq._meta, progressToken: undefined };
}

/** Passes on what the cluster said about the request. Other faults name addresses and keys, so they are only logged. */
async function hidingFaults<T>(serve: () => Promise<T>): Promise<T> {
  try {
    return await serve();
  } catch (error) {
    if (error instanceof RpcError) throw new ProtocolError(error.code, error.message, error.data);
    if (error instanceof ToolError) throw error;
    warn('A request for a task failed', error);
    throw new ProtocolError(INTERNAL_ERROR, "The task service cannot serve this request. The server's log says why");
  }
}
