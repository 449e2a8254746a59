import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { Worker } from 'taskraft';
import * as z from 'zod';
import { eventually, startNode } from './support.ts';

const node = await startNode();
const worker = new Worker({ server: { name: 'notes', title: 'Notes', instructions: 'Read before you write.' } })
  .tool(
    'count',
    {
      description: 'Counts words.',
      inputSchema: z.object({ text: z.string() }),
      outputSchema: z.object({ words: z.number() }),
      annotations: { readOnlyHint: true },
      mode: 'direct',
    },
    ({ text }, task) => ({ words: task.id === undefined ? text.split(' ').length : -1 }),
  )
  .tool('confirm', { mode: 'direct' }, async (_, task) => `confirmed: ${await task.ask('sure', 'Sure?', z.boolean())}`)
  .prompt(
    'review',
    {
      argsSchema: z.object({ language: z.string().describe('Of the code'), tone: z.string().optional() }),
      complete: { language: (typed) => ['rust', 'ruby', 'go'].filter((name) => name.startsWith(typed)) },
    },
    ({ language }) => `Review this ${language}.`,
  )
  .resource('notes://logo', { mimeType: 'image/png' }, () => Uint8Array.of(1, 2, 3))
  .resource(
    'notes://pages/{id}',
    { name: 'page', complete: { id: () => Array.from({ length: 150 }, (_, id) => String(id)) } },
    ({ id }) => `page ${id}`,
  );
await node.serve(worker);

const host = new Client(
  { name: 'test', version: '1' },
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: 'auto' } },
);
host.setRequestHandler('elicitation/create', () => ({ action: 'accept', content: { value: true } }));
await host.connect(new StreamableHTTPClientTransport(new URL(`${node.url}/notes`)));
after(() => host.close());

async function listedTool(name: string) {
  const { tools } = await host.listTools(undefined, { cacheMode: 'bypass' });
  return tools.find((tool) => tool.name === name);
}

test('a server and its tools are listed as they were described', async () => {
  assert.equal(host.getInstructions(), 'Read before you write.');
  assert.equal(host.getServerVersion()?.title, 'Notes');
  const tool = await listedTool('count');
  assert.equal(tool?.description, 'Counts words.');
  assert.deepEqual(tool.inputSchema.properties, { text: { type: 'string' } });
  assert.deepEqual(tool.outputSchema?.required, ['words']);
  assert.deepEqual(tool.annotations, { readOnlyHint: true });
});

test('a direct tool answers without a task, and may ask', async () => {
  assert.deepEqual((await host.callTool({ name: 'count', arguments: { text: 'a b' } })).structuredContent, {
    words: 2,
  });
  assert.deepEqual((await host.callTool({ name: 'confirm' })).content, [{ type: 'text', text: 'confirmed: true' }]);
});

test('a prompt lists, checks and completes its arguments', async () => {
  assert.deepEqual((await host.listPrompts()).prompts[0]?.arguments, [
    { name: 'language', description: 'Of the code', required: true },
    { name: 'tone', required: false },
  ]);
  const { messages } = await host.getPrompt({ name: 'review', arguments: { language: 'go' } });
  assert.deepEqual(messages, [{ role: 'user', content: { type: 'text', text: 'Review this go.' } }]);
  await assert.rejects(host.getPrompt({ name: 'review' }), { code: -32602 });

  const ref = { type: 'ref/prompt', name: 'review' } as const;
  const complete = async (name: string) =>
    (await host.complete({ ref, argument: { name, value: 'ru' } })).completion.values;
  assert.deepEqual(await complete('language'), ['rust', 'ruby']);
  assert.deepEqual(await complete('toString'), []);
});

test('a resource gives bytes, and a template gets its variables and completes them', async () => {
  assert.deepEqual((await host.readResource({ uri: 'notes://logo' })).contents, [
    { uri: 'notes://logo', mimeType: 'image/png', blob: 'AQID' },
  ]);
  assert.deepEqual((await host.readResource({ uri: 'notes://pages/7' })).contents, [
    { uri: 'notes://pages/7', text: 'page 7' },
  ]);
  const ref = { type: 'ref/resource', uri: 'notes://pages/{id}' } as const;
  const { completion } = await host.complete({ ref, argument: { name: 'id', value: '' } });
  assert.deepEqual([completion.values.length, completion.total, completion.hasMore], [100, 150, true]);
});

test('a running worker can offer and withdraw a tool', async () => {
  worker.tool('late', {}, () => 'here');
  await eventually(async () => assert.ok(await listedTool('late')));
  assert.equal((await node.client.call('late')).text, 'here');
  worker.remove('tool', 'late');
  await eventually(async () => assert.equal(await listedTool('late'), undefined));
});
