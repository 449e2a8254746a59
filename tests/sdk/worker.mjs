// The TypeScript library's worker for the scenarios in this folder. It tells them where it is by appending marks to a
// file, and they hold it there by creating other files.
import { once } from 'node:events';
import { appendFileSync, existsSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { ToolError, Worker } from '../../sdk/typescript/dist/index.js';

const folder = process.env.SCENARIO_DIR;
const worker = new Worker({ slots: 8 });

function mark(line) {
  appendFileSync(join(folder, 'marks'), `${line}\n`);
}

async function hold(name, { signal }) {
  while (existsSync(join(folder, name))) await sleep(20, undefined, { signal });
}

function tool(name, fields, options, handler) {
  const properties = Object.fromEntries(Object.entries(fields).map(([field, type]) => [field, { type }]));
  const inputSchema = { type: 'object', properties, required: Object.keys(fields) };
  worker.tool(name, { mode: 'task', inputSchema, ...options }, handler);
}

async function stages({ name }, task) {
  let sum = 0;
  for (let i = 1; i <= 3; i++) {
    sum += await task.step(`s${i}`, async () => {
      mark(`${name} in${i}`);
      await hold(`${name}.in${i}`, task);
      return i;
    });
    mark(`${name} after${i}`);
    await hold(`${name}.after${i}`, task);
  }
  return `sum ${sum}`;
}

tool('stages', { name: 'string' }, { retrySafe: true }, stages);
tool('stages_once', { name: 'string' }, { resumable: true }, stages);

tool('block', { name: 'string', seconds: 'number' }, {}, ({ name, seconds }) => {
  mark(`${name} started`);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, seconds * 1000);
  return 'unblocked';
});

tool('until_cancelled', { name: 'string' }, {}, async ({ name }, task) => {
  mark(`${name} started`);
  if (!task.signal.aborted) await once(task.signal, 'abort');
  mark(`${name} cancelled`);
});

tool('big', { bytes: 'integer' }, {}, ({ bytes }) => 'x'.repeat(bytes));

tool('noisy', {}, {}, () => {
  console.log('noise on stdout');
  console.error('noise on stderr');
  return 'quiet';
});

tool('double', { n: 'integer' }, {}, ({ n }) => {
  if (n < 0) throw new ToolError('n is negative');
  return String(2n * BigInt(n));
});

tool('noop', {}, {}, () => {});

tool('family', { n: 'integer' }, { retrySafe: true }, async ({ n }, task) => {
  task.log('begin');
  const children = await Promise.all(Array.from({ length: n }, (_, i) => task.call(`c${i}`, 'double', { n: i })));
  const sum = children.reduce((total, child) => total + Number(child.text), 0);
  task.log(`sum ${sum}`);
  const go = await task.ask('go', 'Go on?', { type: 'boolean' });
  await task.sleep('nap', 200);
  task.log('end');
  return `${sum} ${go === true}`;
});

await worker.run();
