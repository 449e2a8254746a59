import { accessSync, constants, statSync } from 'node:fs';
import { delimiter, join, resolve } from 'node:path';
import { BinaryNotFoundError } from './errors.js';

/** The path of the `taskraft` binary: `TASKRAFT_BIN`, or else the first on the `PATH`. */
export function findBinary(): string {
  const chosen = process.env.TASKRAFT_BIN;
  if (chosen) {
    if (isProgram(chosen)) return resolve(chosen);
    throw new BinaryNotFoundError(`TASKRAFT_BIN is ${chosen}, which is not an executable file`);
  }
  const folders = (process.env.PATH ?? '').split(delimiter).filter(Boolean);
  const found = folders.map((folder) => join(folder, 'taskraft')).find(isProgram);
  if (found) return resolve(found);
  throw new BinaryNotFoundError('The taskraft binary is not on the PATH. Install it, or set TASKRAFT_BIN to its path');
}

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}
