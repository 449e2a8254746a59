// A stdio MCP server that lists the tools named on its command line. Each does what its arguments say:
// `say` reports progress, `ms` waits that long (-1 is forever), `error` fails the call, and `result` is returned.
// With `steps`, it first takes each in turn: `{level, json, times}` logs that JSON text, and `{ask}` asks a question.

import { createInterface } from "node:readline";

const tools = process.argv.slice(2).map((name) => ({ name, inputSchema: { type: "object" } }));
const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));

/** For the id of each open question, what to call when it is answered. */
const waiting = new Map();

function ask(id, params) {
  send({ id, method: "elicitation/create", params });
  return new Promise((resolve) => waiting.set(id, resolve));
}

/** The JSON is pasted in, so that its numbers keep every digit. `{n}` in it becomes the repeat's number. */
function log({ level = "info", json, times = 1 }, progressToken) {
  const known = JSON.stringify({ level, _meta: { progressToken } }).slice(1, -1);
  for (let n = 1; n <= times; n++) {
    const params = `{${known},"data":${json.replace("{n}", n)}}`;
    console.log(`{"jsonrpc":"2.0","method":"notifications/message","params":${params}}`);
  }
}

async function callTool(id, { arguments: { steps = [], say, ms = 0, error, result = { content: [] } }, _meta }) {
  for (const [index, step] of steps.entries()) {
    if (step.ask) await ask(`question ${id}.${index}`, step.ask);
    else log(step, _meta.progressToken);
  }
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
  if (method === undefined) waiting.get(id)?.();
  else if (method === "tools/call") callTool(id, params);
  else if (RESULTS[method]) send({ id, result: RESULTS[method] });
  else send({ id, error: { code: -32601, message: "Method not found" } });
}
process.exit();
