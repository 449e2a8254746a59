// JSON that keeps every digit, and refuses values that `JSON.stringify` would silently lose.

import { messageOf, NotJsonError } from './errors.js';

/** What a `T` has become after it was written as JSON and read again. */
export type AsJson<T> = unknown extends T
  ? T
  : T extends { toJSON(): infer Written }
    ? Written
    : T extends bigint
      ? bigint | number
      : T extends object
        ? { [Key in keyof T]: AsJson<Exclude<T[Key], undefined>> | Extract<T[Key], undefined> }
        : T extends void
          ? null
          : T;

// Node 22 has both of these, and TypeScript's libraries lack them.
const { rawJSON } = JSON as unknown as { rawJSON: (text: string) => unknown };
type ReviverContext = { source?: string };

const LONG_NUMBER = /\d{16}/;
const INTEGER = /^-?\d+$/;

/** Parses JSON. An integer that a `number` cannot hold exactly becomes a `bigint`. */
export function parse(text: string): unknown {
  return LONG_NUMBER.test(text) ? JSON.parse(text, reviveLongInteger) : JSON.parse(text);
}

function reviveLongInteger(_key: string, value: unknown, context?: ReviverContext): unknown {
  if (typeof value !== 'number' || Number.isSafeInteger(value)) return value;
  const source = context?.source ?? '';
  return INTEGER.test(source) ? BigInt(source) : value;
}

/** Writes `value` as JSON, and `undefined` as `null`. `what` names the value in the error. */
export function stringify(value: unknown, what: string): string {
  try {
    return JSON.stringify(value ?? null, replace);
  } catch (cause) {
    throw new NotJsonError(`${what} is not JSON: ${messageOf(cause)}`, { cause });
  }
}

/** Checks `value`, and converts it so that another library's plain `JSON.stringify` keeps its digits. */
export function withRawNumbers(value: unknown, what: string): unknown {
  return JSON.parse(stringify(value, what), (key, member: unknown, context?: ReviverContext) => {
    const revived = reviveLongInteger(key, member, context);
    return typeof revived === 'bigint' ? rawJSON(String(revived)) : revived;
  });
}

function replace(key: string, value: unknown): unknown {
  switch (typeof value) {
    case 'bigint':
      return rawJSON(String(value));
    case 'number':
      if (!Number.isFinite(value)) throw unwritable(key, String(value));
      // With an exponent, a large `number` is not read back as a `bigint`.
      return Math.abs(value) > Number.MAX_SAFE_INTEGER ? rawJSON(value.toExponential()) : value;
    case 'function':
    case 'symbol':
      throw unwritable(key, `a ${typeof value}`);
    case 'object': {
      if (value === null || Array.isArray(value)) return value;
      // A Map, a Promise, an Error, a Response and the like would all be written as `{}`.
      const tag = Object.prototype.toString.call(value).slice('[object '.length, -1);
      if (tag !== 'Object') throw unwritable(key, `an instance of ${tag}`);
      return value;
    }
    default:
      return value;
  }
}

function unwritable(key: string, description: string): TypeError {
  return new TypeError(`${key === '' ? 'it' : `its member "${key}"`} is ${description}`);
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}
