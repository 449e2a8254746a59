// Schemas: Standard Schema libraries such as Zod and ArkType, or plain JSON Schema.

import type { StandardJSONSchemaV1, StandardSchemaV1 } from '@standard-schema/spec';
import { isRecord } from './json.js';

export type JsonSchema = Record<string, unknown>;

/** A schema from a library with Standard Schema and Standard JSON Schema, or a plain JSON Schema. */
export type Schema = StandardSchemaV1 | JsonSchema;

/** The type that a schema takes, or `Plain` for a JSON Schema. */
export type Unparsed<S, Plain> = S extends StandardSchemaV1 ? StandardSchemaV1.InferInput<S> : Plain;

/** The type that a schema gives, or `Plain` for a JSON Schema. */
export type Parsed<S, Plain> = S extends StandardSchemaV1 ? StandardSchemaV1.InferOutput<S> : Plain;

function isStandard(schema: unknown): schema is StandardSchemaV1 {
  return (isRecord(schema) || typeof schema === 'function') && '~standard' in schema;
}

/** Zod refuses to describe a `bigint`, which this library reads and writes as a JSON integer. */
const ZOD_OPTIONS = {
  unrepresentable: 'any',
  override({ zodSchema, jsonSchema }: { zodSchema: { _zod: { def: { type: string } } }; jsonSchema: JsonSchema }) {
    if (zodSchema._zod.def.type === 'bigint') jsonSchema.type = 'integer';
  },
};

export function toJsonSchema(schema: Schema, side: 'input' | 'output'): JsonSchema {
  if (!isStandard(schema)) {
    if (Object.values(schema).some(isStandard)) {
      throw new TypeError('A schema is a plain object of fields. Wrap it, as in z.object({ … })');
    }
    return schema;
  }
  const { vendor, jsonSchema } = schema['~standard'] as StandardSchemaV1.Props & Partial<StandardJSONSchemaV1.Props>;
  if (jsonSchema === undefined) {
    throw new TypeError(
      `This ${vendor} schema cannot describe itself as JSON Schema. Use Zod 4.2 or later, ArkType, ` +
        "Valibot's toStandardJsonSchema, or a plain JSON Schema",
    );
  }
  return jsonSchema[side]({ target: 'draft-2020-12', libraryOptions: vendor === 'zod' ? ZOD_OPTIONS : undefined });
}

/** Returns what the schema makes of `value`, or throws what `refuse` makes. A plain JSON Schema checks nothing. */
export async function validate(
  schema: Schema | undefined,
  value: unknown,
  refuse: (problems: string) => Error,
): Promise<unknown> {
  if (!isStandard(schema)) return value;
  let checked = await schema['~standard'].validate(value);
  if (checked.issues?.some(isAboutNumberType)) {
    checked = await schema['~standard'].validate(withExpectedNumbers(value, checked.issues));
  }
  if (checked.issues) throw refuse(checked.issues.slice(0, 20).map(describe).join('; '));
  return checked.value;
}

type Issue = StandardSchemaV1.Issue & { expected?: unknown };

function isAboutNumberType({ expected }: Issue): boolean {
  return typeof expected === 'string' && /^(a )?(bigint|number)$/.test(expected);
}

/** JSON has one type of number, so the schema decides whether an integer is a `number` or a `bigint`. */
function withExpectedNumbers(value: unknown, issues: readonly Issue[]): unknown {
  const root = { value: structuredClone(value) };
  for (const issue of issues.filter(isAboutNumberType)) {
    let parent: unknown = root;
    let key: PropertyKey = 'value';
    for (const next of pathOf(issue)) {
      parent = memberOf(parent, key);
      key = next;
    }
    const found = memberOf(parent, key);
    const wantsBigint = String(issue.expected).endsWith('bigint');
    if (wantsBigint && Number.isSafeInteger(found)) Reflect.set(parent as object, key, BigInt(found as number));
    if (!wantsBigint && typeof found === 'bigint') Reflect.set(parent as object, key, Number(found));
  }
  return root.value;
}

function memberOf(parent: unknown, key: PropertyKey): unknown {
  const has = typeof parent === 'object' && parent !== null && Object.hasOwn(parent, key);
  return has ? Reflect.get(parent, key) : undefined;
}

function pathOf(issue: Issue): PropertyKey[] {
  return Array.from(issue.path ?? [], (segment) => (typeof segment === 'object' ? segment.key : segment));
}

function describe(issue: Issue): string {
  const path = pathOf(issue).map(String).join('.');
  return path === '' ? issue.message : `${path}: ${issue.message}`;
}
