/** Rounds a duration up to the whole milliseconds that the wire takes. A negative one has already passed. */
export function wholeMs(ms: number, what: string): number {
  if (!Number.isFinite(ms)) throw new RangeError(`${what} must be a finite number of milliseconds, not ${ms}`);
  return Math.min(Math.max(0, Math.ceil(ms)), Number.MAX_SAFE_INTEGER);
}

/** Node fires a longer timer at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;
