// survey.mjs URL_OR_COMMAND_JSON REQUESTS_JSON
// Prints a server's lists, and its replies to some requests, as one JSON object.
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';

const { load } = await import(pathToFileURL(createRequire(join(process.env.CLIENTS_HOME, 'js/')).resolve('./load.mjs')));
const { Client } = await load('@modelcontextprotocol/sdk/client/index.js');
const { StdioClientTransport } = await load('@modelcontextprotocol/sdk/client/stdio.js');
const { StreamableHTTPClientTransport } = await load('@modelcontextprotocol/sdk/client/streamableHttp.js');
const { ResultSchema } = await load('@modelcontextprotocol/sdk/types.js');

const [target, requests] = process.argv.slice(2);
// Declare the same capabilities as the bridge, because a server may list different tools depending on them.
const capabilities = { elicitation: { form: {}, url: {} }, sampling: {} };
const client = new Client({ name: 'survey', version: '1' }, { capabilities });
const [command, ...args] = target.startsWith('[') ? JSON.parse(target) : [];
await client.connect(
  command ? new StdioClientTransport({ command, args, stderr: 'ignore' }) : new StreamableHTTPClientTransport(new URL(target)),
);

// The loose schema drops no field.
const ask = (method, params) => client.request({ method, params }, ResultSchema).catch(({ code, message }) => ({ code, message }));
const survey = { replies: [] };
for (const [method, params] of JSON.parse(requests)) survey.replies.push(await ask(method, params));
const lists = { tools: 'tools', prompts: 'prompts', resources: 'resources', resourceTemplates: 'resources/templates' };
for (const [member, path] of Object.entries(lists)) {
  const items = (await ask(`${path}/list`, {}))[member] ?? [];
  survey[member] = Object.fromEntries(items.map((item) => [item.uri ?? item.uriTemplate ?? item.name, item]));
}
process.stdout.write(JSON.stringify(survey), () => client.close().then(() => process.exit(0)));
