import assert from 'node:assert/strict';
import { test } from 'node:test';
import { NotJsonError } from 'taskraft';
import { parse, stringify } from '../dist/json.js';

test('an integer becomes a bigint only if a number cannot hold it', () => {
  const parsed = parse(
    '[9007199254740991, 9007199254740993, -9007199254740993, 0.1234567890123456, 1e30, "9007199254740993"]',
  );
  assert.deepEqual(parsed, [
    9007199254740991,
    9007199254740993n,
    -9007199254740993n,
    0.1234567890123456,
    1e30,
    '9007199254740993',
  ]);
});

test('large numbers and bigints come back with their own types', () => {
  const value = { number: 2 ** 60, bigint: 2n ** 60n + 1n };
  assert.deepEqual(parse(stringify(value, 'It')), value);
});

test('a value that JSON would lose is refused, with the name of its member', () => {
  for (const bad of [
    NaN,
    Infinity,
    () => {},
    Symbol(),
    new Map(),
    new Set(),
    Promise.resolve(),
    new Error(),
    new Uint8Array(),
  ]) {
    assert.throws(() => stringify({ deep: [{ bad }] }, 'The result'), {
      name: 'NotJsonError',
      message: /^The result is not JSON: its member "bad" is /,
    });
  }
  const circle: unknown[] = [];
  circle.push(circle);
  assert.throws(() => stringify(circle, 'It'), NotJsonError);
});

test("dates, undefined and a class's instances are written as usual", () => {
  const point = new (class {
    x = 1;
  })();
  assert.equal(
    stringify({ at: new Date(0), gone: undefined, point }, 'It'),
    '{"at":"1970-01-01T00:00:00.000Z","point":{"x":1}}',
  );
  assert.equal(stringify(undefined, 'It'), 'null');
});
