// A tool that resumes where it left off, with the usual MCP SDK (npm install @modelcontextprotocol/server zod).
//
//   taskraft dev -- node examples/resumable.mts
//   taskraft call count '{"to": 30}'
import { setTimeout as sleep } from 'node:timers/promises';
import { McpServer } from '@modelcontextprotocol/server';
import { serveStdio } from '@modelcontextprotocol/server/stdio';
import * as z from 'zod';

serveStdio(() => {
  const server = new McpServer({ name: 'counter', version: '1.0.0' });
  server.registerTool(
    'count',
    // The hint tells Taskraft that it may run the tool again.
    { description: 'Counts slowly.', inputSchema: z.object({ to: z.int() }), annotations: { idempotentHint: true } },
    async ({ to }, { mcpReq }) => {
      const meta = mcpReq._meta ?? {};
      const start = Number(meta['taskraft/checkpoint'] ?? 0);
      for (let done = start + 1; done <= to; done++) {
        await sleep(500, undefined, { signal: mcpReq.signal });
        if (meta.progressToken === undefined) continue;
        const params = { progressToken: meta.progressToken, progress: done, total: to, _meta: { 'taskraft/checkpoint': done } };
        await mcpReq.notify({ method: 'notifications/progress', params });
      }
      return { content: [{ type: 'text', text: `attempt ${meta['taskraft/attempt']} counted from ${start} to ${to}` }] };
    },
  );
  return server;
});
