// Installs the package as the docs say, from a copy of the checkout's files, and runs the example on it.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { eventually, Program, questionOf, startNode, temporaryFolder, valueOf } from './support.ts';

const SDK = join(import.meta.dirname, '..');

async function installInto(folder: string): Promise<string> {
  const isSource = (path: string) => !['dist', 'node_modules'].includes(basename(path));
  cpSync(SDK, join(folder, 'checkout'), { recursive: true, filter: isSource });
  const project = join(folder, 'project');
  mkdirSync(project);
  writeFileSync(join(project, 'package.json'), '{"private": true}');
  const env = { ...process.env, npm_config_prefer_offline: 'true' };
  await promisify(execFile)('npm', ['install', '--no-audit', '../checkout'], { cwd: project, env });
  symlinkSync(join(SDK, 'node_modules/zod'), join(project, 'node_modules/zod'));
  cpSync(join(SDK, '../../examples/research.mts'), join(project, 'research.mts'));
  return join(project, 'research.mts');
}

test('the example fans out, asks, sleeps and publishes, though its worker is killed on the way', async (t) => {
  const folder = temporaryFolder(t);
  const example = await installInto(folder);
  const node = await startNode();
  const startWorker = () => {
    const program = new Program(example, { TASKRAFT_CLUSTER: node.cluster, REPORTS_DIR: folder });
    t.after(() => program.kill());
    return program;
  };

  const first = startWorker();
  const args = { topic: 'raft', sources: ['papers', 'blogs', 'rumours'], embargoSeconds: 0.1 };
  const task = await eventually(() => node.client.start<{ findings: string[]; path: string }>('research', args));
  const question = await questionOf(task);
  assert.equal(question.params.message, 'Publish 2 findings on raft?');
  await first.kill();

  startWorker();
  await task.answer(question.key, { value: true });
  const { findings, path } = valueOf(await task.wait());
  assert.equal(findings.length, 2);
  assert.equal(readFileSync(path, 'utf8'), `# raft\n\n- ${findings.join('\n- ')}\n`);
  const output = [];
  for await (const entry of task.output()) output.push(entry.text);
  assert.deepEqual(output, ['There is no source named rumours', '2 findings for an anonymous caller', 'published']);

  const declined = await node.client.call<{ path: null }>('research', args, { onQuestion: () => undefined });
  assert.equal(valueOf(declined).path, null);
});
