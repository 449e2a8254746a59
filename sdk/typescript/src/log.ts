/** Writes to standard error, which the `taskraft` child also logs to. An error is printed with its stack. */
export function warn(message: string, error?: unknown): void {
  if (error === undefined) console.error('taskraft: %s', message);
  else console.error('taskraft: %s:', message, error);
}
