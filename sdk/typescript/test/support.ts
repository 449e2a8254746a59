// What the tests share.

import assert from 'node:assert/strict';
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, type TestContext } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { format } from 'node:util';
import type { Outcome, Worker } from 'taskraft';
import type { Question, RemoteTask } from 'taskraft/client';
import { TestNode, type TestNodeOptions } from 'taskraft/testing';

const PATIENCE_MS = 30_000;

// The tests reach only the nodes that they start.
for (const name of [
  'TASKRAFT_CLUSTER',
  'TASKRAFT_URL',
  'TASKRAFT_TOKEN',
  'TASKRAFT_GATEWAY_TOKEN',
  'TASKRAFT_CA_FILE',
]) {
  delete process.env[name];
}
process.env.TASKRAFT_LOG ??= 'error';

/** Starts a node for all tests of a file. */
export async function startNode(options?: TestNodeOptions): Promise<TestNode> {
  const node = await TestNode.start(options);
  after(() => node.close());
  return node;
}

/** Runs a worker until the test ends. */
export async function serve(t: TestContext, node: TestNode, worker: Worker): Promise<void> {
  await node.serve(worker);
  t.after(() => worker.stop({ abandon: true }));
}

/** Repeats `check` until it no longer throws, and returns its value. */
export async function eventually<T>(check: () => T | Promise<T>): Promise<T> {
  const deadline = performance.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (performance.now() > deadline) throw error;
      await sleep(20);
    }
  }
}

export function valueOf<T>(outcome: Outcome<T>): T {
  assert.ok(outcome.ok, outcome.text);
  return outcome.value;
}

export function textOf(outcome: Outcome): string {
  assert.ok(outcome.ok, outcome.text);
  return outcome.text;
}

/** The message of a task that completed with `isError`. */
export function toolErrorOf(outcome: Outcome): string {
  assert.equal(outcome.result?.isError, true, outcome.text);
  return outcome.text;
}

export function failureOf(outcome: Outcome): { code: number; message: string; data?: unknown } {
  assert.ok(!outcome.ok && outcome.error, outcome.text);
  return outcome.error;
}

export function questionOf(task: RemoteTask): Promise<Question> {
  return eventually(async () => {
    const status = await task.status();
    assert.ok(status.questions[0], JSON.stringify(status));
    return status.questions[0];
  });
}

/** Keeps the library's log off the terminal, and returns a function that reads it. */
export function captureLog(t: TestContext): () => string {
  const { mock } = t.mock.method(console, 'error', () => {});
  return () => mock.calls.map((call) => format(...call.arguments)).join('\n');
}

export function temporaryFolder(t: TestContext): string {
  const folder = mkdtempSync(join(tmpdir(), 'taskraft-test-'));
  t.after(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export function setEnv(t: TestContext, name: string, value: string): void {
  const before = process.env[name];
  process.env[name] = value;
  t.after(() => {
    if (before === undefined) delete process.env[name];
    else process.env[name] = before;
  });
}

export async function admin(node: TestNode, token: string, path: string, body: object): Promise<{ token: string }> {
  const headers = { Authorization: `Bearer ${token}`, 'Content-Type': 'application/json' };
  const response = await fetch(`${node.opsUrl}/v1/${path}`, { method: 'POST', headers, body: JSON.stringify(body) });
  const reply = (await response.json()) as { token: string };
  assert.ok(response.ok, JSON.stringify(reply));
  return reply;
}

/** A Node program that a test runs. */
export class Program {
  readonly process: ChildProcess;
  /** Its exit code, or the signal that ended it. */
  readonly ended: Promise<unknown>;
  output = '';

  constructor(file: string, env: NodeJS.ProcessEnv) {
    this.process = spawn(process.execPath, [file], {
      env: { ...process.env, ...env },
      stdio: ['ignore', 'pipe', 'pipe'],
    });
    for (const stream of [this.process.stdout, this.process.stderr]) {
      stream?.setEncoding('utf8').on('data', (text: string) => (this.output += text));
    }
    // The `taskraft` child shares the program's stderr, so this also waits for the child to end.
    this.ended = once(this.process, 'close').then(([code, signal]: unknown[]) => signal ?? code);
  }

  prints(pattern: RegExp): Promise<RegExpExecArray> {
    return eventually(() => pattern.exec(this.output) ?? assert.fail(`${pattern} is not in:\n${this.output}`));
  }

  async kill(): Promise<void> {
    this.process.kill('SIGKILL');
    await this.ended;
  }
}
