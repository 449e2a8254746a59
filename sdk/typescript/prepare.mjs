// Builds `dist`. `npm install PATH` runs this without having installed the folder's own dependencies.
import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';

const folder = import.meta.dirname;

function npm(...words) {
  // The outer npm's settings reach this one through the environment, so these flags undo those that would mislead it.
  const flags = ['--prefix', folder, '--global=false', '--location=project', '--dry-run=false'];
  execFileSync('npm', [...words, ...flags], { cwd: folder, stdio: ['ignore', process.stderr, process.stderr] });
}

if (!existsSync(`${folder}/node_modules/typescript`)) {
  npm('ci', '--ignore-scripts', '--include=dev', '--no-audit', '--no-fund');
}
npm('run', '--silent', 'build');
