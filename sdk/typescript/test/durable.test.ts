import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { GiveBack, RetryableError, RpcError, type Task, ToolError, Worker } from 'taskraft';
import type { RemoteTask } from 'taskraft/client';
import * as z from 'zod';
import { captureLog, eventually, failureOf, questionOf, startNode, textOf, toolErrorOf, valueOf } from './support.ts';

const HOUR_MS = 3_600_000;
const node = await startNode();
const { client } = node;

// With one slot, a parent that did not suspend would starve its children.
const handlers: ((task: Task) => unknown)[] = [];
const inputSchema = z.object({ index: z.number() });
const dispatch = ({ index }: { index: number }, task: Task) => handlers[index]?.(task);
await node.serve(
  new Worker({ slots: 1 })
    .tool('retry_safe', { inputSchema, retrySafe: true }, dispatch)
    .tool('resumable', { inputSchema, resumable: true }, dispatch)
    .tool('plain', { inputSchema }, dispatch),
);

function argumentsFor(handler: (task: Task) => unknown): object {
  return { index: handlers.push(handler) - 1 };
}

function start(handler: (task: Task) => unknown, tool = 'retry_safe'): Promise<RemoteTask> {
  return client.start(tool, argumentsFor(handler));
}

async function run(handler: (task: Task) => unknown, tool?: string) {
  return (await start(handler, tool)).wait();
}

/** Makes the handler run again from its top, since a question always suspends. */
function resume(task: Task): Promise<unknown> {
  return task.ask('resume', 'Go on?', z.boolean(), { timeoutMs: 1 });
}

async function nameOfError(action: () => unknown): Promise<string> {
  try {
    await action();
    return 'no error';
  } catch (error) {
    return (error as Error).name;
  }
}

test('a step runs once, and gives the same value in the first run and in later ones', async () => {
  let calls = 0;
  const seen: unknown[] = [];
  const outcome = await run(async (task) => {
    const value = await task.step('data', () => ({ call: ++calls, at: new Date(0), id: 2n ** 64n, gone: undefined }));
    seen.push([value, value.at satisfies string, await task.step('nothing', () => {})]);
    await resume(task);
  }, 'resumable');
  textOf(outcome);
  const at = '1970-01-01T00:00:00.000Z';
  const expected = [{ call: 1, at, id: 2n ** 64n }, at, null];
  assert.deepEqual(seen, [expected, expected]);
});

test("a step's failure is saved, and thrown alike in later runs", async () => {
  let calls = 0;
  const seen: string[] = [];
  const outcome = await run(async (task) => {
    const failing = task.step('charge', () => Promise.reject(new Error(`declined ${++calls} ${'é'.repeat(2000)}`)));
    await failing.catch((error: Error) => seen.push(`${error.name}: ${error.message}`));
    await resume(task);
  });
  textOf(outcome);
  assert.match(seen[0] ?? '', /^StepError: declined 1 é/);
  assert.deepEqual(seen, [seen[0], seen[0]]);
});

test('after a RetryableError in a step, the next attempt repeats that step and no other', async () => {
  const calls: string[] = [];
  const outcome = await run(async (task) => {
    await task.step('first', () => calls.push('first'));
    await task.step('flaky', () => {
      calls.push('flaky');
      if (task.attempt === 1) throw new RetryableError('busy', { afterMs: 1 });
    });
  });
  textOf(outcome);
  assert.deepEqual(calls, ['first', 'flaky', 'flaky']);
});

test('a step that gives the call back runs again, even in a tool that is not retry-safe', async () => {
  const calls: string[] = [];
  const outcome = await run(async (task) => {
    await task.step('first', () => calls.push('first'));
    await task.step('connect', () => {
      if (calls.push('connect') === 2) throw new GiveBack('the connection was refused', { delayMs: 1 });
    });
  }, 'resumable');
  textOf(outcome);
  assert.deepEqual(calls, ['first', 'connect', 'connect']);
});

test("a handler's catch and finally do not see a suspension", async () => {
  const events: string[] = [];
  const outcome = await run(async (task) => {
    try {
      events.push('try');
      await resume(task);
    } catch {
      events.push('catch');
    } finally {
      events.push(`finally, aborted: ${task.signal.aborted}`);
    }
  });
  textOf(outcome);
  assert.deepEqual(events, ['try', 'try', 'finally, aborted: false']);
});

test('a run does not suspend while a step is running', async () => {
  let calls = 0;
  const outcome = await run(async (task) => {
    const slow = task.step('slow', () => sleep(100, ++calls));
    return (await Promise.all([slow, resume(task)]))[0];
  });
  assert.equal(valueOf(outcome), 1);
});

test('a sleeping task frees its slot, and wakes when its timer fires', async () => {
  const sleeper = await start((task) => task.sleep('long', HOUR_MS));
  assert.equal(textOf(await run((task) => task.sleep('short', 20).then(() => 'awake'))), 'awake');
  assert.equal((await sleeper.status()).status, 'working');
  await sleeper.cancel();
});

test('children run once each, and one that fails is a value', async () => {
  let calls = 0;
  const children = [
    () => ({ call: ++calls, id: 2n ** 64n }),
    () => Promise.reject(new ToolError('no such page')),
    () => Promise.reject(new RpcError(4001, 'out of credit', { owed: 3 })),
  ].map(argumentsFor);
  const outcome = await run(async (task) => {
    const ended = await Promise.all(children.map((args, i) => task.call(`child ${i}`, 'plain', args)));
    await resume(task);
    return ended.map((child) => (child.ok ? child.value : (child.error ?? child.text)));
  });
  assert.deepEqual(valueOf(outcome), [
    { call: 1, id: 2n ** 64n },
    'no such page',
    { code: 4001, message: 'out of credit', data: { owed: 3 } },
  ]);
});

test('a child starts before it is awaited, and the handler goes on meanwhile', async (t) => {
  const started = Promise.withResolvers<void>();
  const other = new Worker().tool('elsewhere', {}, () => started.resolve());
  await node.serve(other);
  t.after(() => other.stop());
  const events: string[] = [];
  const outcome = await run(async (task) => {
    const child = task.call('child', 'elsewhere');
    events.push('called');
    await started.promise;
    events.push('saw the child start');
    return (await child).ok;
  });
  assert.equal(valueOf(outcome), true);
  assert.deepEqual(events.slice(0, 2), ['called', 'saw the child start']);
});

test('first gives the same winner in every run, even once the others have ended', async () => {
  const quick = argumentsFor(() => 'quick');
  const slow = argumentsFor((task) => task.ask('end', 'May I end?', z.boolean()));
  const winners = new Set<number>();
  const root = await start(async (task) => {
    const slowChild = task.call('slow', 'retry_safe', slow);
    const quickChild = task.call('quick', 'plain', quick);
    winners.add(await task.first('race', [task.sleep('deadline', HOUR_MS), slowChild, quickChild]));
    await slowChild;
    return (await quickChild).text;
  });
  await eventually(() => assert.equal(winners.size, 1));
  assert.equal(textOf(await root.wait({ onQuestion: () => ({ value: true }) })), 'quick');
  assert.deepEqual([...winners], [2]);
});

test("a child's question is answered at the root", async () => {
  const asking = argumentsFor((task) => task.ask('colour', 'Which colour?', z.string()));
  const root = await start(async (task) => (await task.call('child', 'retry_safe', asking)).text);
  const { key } = await questionOf(root);
  assert.match(key, /^colour@t/);
  await root.answer(key, { value: 'green' });
  assert.equal(textOf(await root.wait()), 'green');
});

test('ask gives the parsed form, undefined if it is declined, and the default only after its timeout', async () => {
  const form = z.object({ name: z.string(), copies: z.number().default(1) });
  const task = await start(async (task) => ({
    filled: await task.ask('form', 'Who?', form),
    declined: (await task.ask('declined', 'Sure?', z.boolean(), { timeoutMs: HOUR_MS, default: true })) ?? 'undefined',
    late: await task.ask('late', 'Sure?', z.boolean(), { timeoutMs: 1, default: 'default' }),
  }));
  const { params } = await questionOf(task);
  assert.equal(params.message, 'Who?');
  await task.answer('form', { name: 'ada' });
  await eventually(async () => assert.equal((await questionOf(task)).key, 'declined'));
  await task.answer('declined', undefined);
  assert.deepEqual(valueOf(await task.wait()), {
    filled: { name: 'ada', copies: 1 },
    declined: 'undefined',
    late: 'default',
  });
});

test('an answer that does not fit its schema is a tool error', async () => {
  const task = await start((task) =>
    task.ask(
      'age',
      'How old?',
      z.number().refine((age) => age > 0, 'is not positive'),
    ),
  );
  const outcome = await task.wait({ onQuestion: () => ({ value: -1 }) });
  assert.equal(toolErrorOf(outcome), 'The answer to "age" is not valid: is not positive');
});

test('request sends any question, and returns the whole result', async () => {
  const task = await start((task) => task.request('roots', { method: 'roots/list' }));
  assert.equal((await questionOf(task)).method, 'roots/list');
  await task.respond('roots', { roots: [] });
  assert.deepEqual(valueOf(await task.wait()), { roots: [] });
});

test('a question waits in place inside a step, and in a tool that cannot resume', async () => {
  const ask = (task: Task) => task.ask('sure', 'Sure?', z.boolean());
  const cases = { retry_safe: (task: Task) => task.step('step', () => ask(task)), plain: ask };
  for (const [tool, handler] of Object.entries(cases)) {
    let runs = 0;
    const task = await start(async (task) => ({ runs: ++runs, answer: await handler(task) }), tool);
    assert.deepEqual(valueOf(await task.wait({ onQuestion: () => ({ value: true }) })), { runs: 1, answer: true });
  }
});

test('a tool that cannot resume is told which options sleep needs', async (t) => {
  captureLog(t);
  assert.match(toolErrorOf(await run((task) => task.sleep('nap', 1), 'plain')), /retry.?safe.*resumable/i);
});

test('output is written once, however often the handler runs', async () => {
  const task = await start(async (task) => {
    task.log('before');
    await task.step('step', () => task.log('inside'));
    task.log({ id: 2n ** 64n }, 'warning');
    await resume(task);
    task.log('after');
  });
  const entries = [];
  for await (const { level, text, data } of task.output()) entries.push([level, text ?? data]);
  assert.deepEqual(entries, [
    ['info', 'before'],
    ['info', 'inside'],
    ['warning', { id: 2n ** 64n }],
    ['info', 'after'],
  ]);
});

test('the likely mistakes have named errors', async () => {
  const outcome = await run(async (task) => {
    const timer = task.sleep('timer', HOUR_MS);
    const inStep = (key: string, action: () => unknown) =>
      nameOfError(() => task.step(key, () => sleep(1).then(action)));
    return [
      await nameOfError(() => task.step('timer', () => 1)),
      await nameOfError(() => task.step('set', () => new Set())),
      await inStep('a', () => task.sleep('inner sleep', 1)),
      await inStep('b', () => task.call('inner call', 'plain')),
      await inStep('c', () => task.step('inner step', () => 1)),
      await inStep('d', async () => await timer),
      await nameOfError(() => task.sleep('nan', NaN)),
      await nameOfError(() => task.step('k'.repeat(129), () => 1)),
    ];
  });
  const inside = Array<string>(4).fill('InsideStepError');
  assert.deepEqual(valueOf(outcome), ['DuplicateKeyError', 'NotJsonError', ...inside, 'RangeError', 'TypeError']);
});

test('code beside a running step may sleep', async () => {
  const outcome = await run(async (task) => {
    const timerStarted = Promise.withResolvers<void>();
    const step = task.step('step', () => timerStarted.promise);
    await sleep(20);
    const timer = task.sleep('timer', 1);
    timerStarted.resolve();
    await step;
    await timer;
    return 'done';
  });
  assert.equal(textOf(outcome), 'done');
});

test('a cancel rejects every running step, and the one that nobody awaits does not end the process', async () => {
  let running = 0;
  const cleanedUp = Promise.withResolvers<string>();
  const task = await start(async (task) => {
    const untilAbort = () => (running++, once(task.signal, 'abort'));
    const [first, second] = [task.step('first', untilAbort), task.step('second', untilAbort)];
    cleanedUp.resolve(await nameOfError(async () => [await first, await second]));
  });
  await eventually(() => assert.equal(running, 2));
  await task.cancel();
  assert.equal(await cleanedUp.promise, 'StoppedError');
  assert.equal(failureOf(await task.wait()).code, 7001);
});
