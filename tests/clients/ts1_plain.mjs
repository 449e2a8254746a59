// @modelcontextprotocol/sdk 1.x as a host with no task support, whose model follows the results' instructions.
// If CONNECT names a taskraft binary, the client speaks stdio through `taskraft connect`.
import { accept, args, info, load, main, tool, url } from './common.mjs';
const { Client } = await load('@modelcontextprotocol/sdk/client/index.js');
const { StdioClientTransport } = await load('@modelcontextprotocol/sdk/client/stdio.js');
const { StreamableHTTPClientTransport } = await load('@modelcontextprotocol/sdk/client/streamableHttp.js');
const { ElicitRequestSchema } = await load('@modelcontextprotocol/sdk/types.js');

await main(async () => {
  const client = new Client(info, { capabilities: { elicitation: { form: {} } } });
  client.setRequestHandler(ElicitRequestSchema, (request) => accept(request.params));
  const command = process.env.CONNECT;
  await client.connect(
    command ? new StdioClientTransport({ command, args: ['connect', url.href] }) : new StreamableHTTPClientTransport(url),
  );
  try {
    // From here on the client checks results against their tools' output schemas.
    await client.listTools();
    let result = await client.callTool({ name: tool, arguments: args });
    for (let next; (next = result.content[0]?.text?.match(/call (wait_for_task) with (\{.*?\})/)); ) {
      result = await client.callTool({ name: next[1], arguments: JSON.parse(next[2]) });
    }
    return result;
  } finally {
    await client.close();
  }
});
