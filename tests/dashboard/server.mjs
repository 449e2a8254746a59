// A stdio MCP server that lists the tools named on its command line. Each does what its arguments say:
// `say` reports progress, `ms` waits that long (-1 is forever), `error` fails the call, and `result` is returned.

import { createInterface } from "node:readline";

const tools = process.argv.slice(2).map((name) => ({ name, inputSchema: { type: "object" } }));
const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));

function callTool(id, { arguments: { say, ms = 0, error, result = { content: [] } }, _meta }) {
  const progress = { progressToken: _meta.progressToken, progress: 3, total: 8, message: say };
  if (say) send({ method: "notifications/progress", params: progress });
  if (ms >= 0) setTimeout(send, ms, error ? { id, error: { code: 500, message: error } } : { id, result });
}

const serverInfo = { name: "scripted", version: "1" };
const RESULTS = {
  initialize: { protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo },
  "tools/list": { tools },
  ping: {},
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) continue;
  if (method === "tools/call") callTool(id, params);
  else if (RESULTS[method]) send({ id, result: RESULTS[method] });
  else send({ id, error: { code: -32601, message: "Method not found" } });
}
process.exit();
