import * as v from 'valibot';
import { type Prefix, parseAddress, parseCidr } from '../../net/prefix.ts';
import type { FieldPath } from '../diagnostic.ts';
import { formatSuggestion } from '../suggest.ts';

// Valibot schema factories and primitive schemas shared by all kinds.

export type Schema<T> = v.GenericSchema<unknown, T>;
export type ObjectOutput<E extends v.ObjectEntries> = v.InferOutput<v.ObjectSchema<E, undefined>>;
export type ReportIssue = (path: FieldPath, message: string) => void;

export function isMapping(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

function createMessageFormatter(description: string): (issue: v.BaseIssue<unknown>) => string {
  return ({ input }) => {
    if (input === undefined) return 'required';
    const actual = Array.isArray(input) ? 'a list' : isMapping(input) ? 'a mapping' : JSON.stringify(input);
    const isUnquoted = description === 'a string' && typeof input !== 'object';
    return `must be ${description}, not ${actual}${isUnquoted ? '; put the value in quotes' : ''}`;
  };
}

/** Applies `second` to the output of `first`, only if `first` succeeds. */
export function chainSchemas<T>(first: Schema<unknown>, second: Schema<T>): Schema<T> {
  return v.pipe(first, second);
}

// Valibot accepts an array as an object; an extra "-" must not turn a selector into the empty selector.
const mappingSchema = v.custom<Record<string, unknown>>(isMapping, createMessageFormatter('a mapping'));

export const stringSchema = v.string(createMessageFormatter('a string'));
export const booleanSchema = v.boolean(createMessageFormatter('true or false'));
export const anySchema = v.optional(v.unknown());

/** A mapping that rejects unknown fields. Used for policies, where an ignored field could change verdicts. */
export function createStrictSchema<E extends v.ObjectEntries>(
  entries: E,
  keyErrors: Record<string, string> = {},
): Schema<ObjectOutput<E>> {
  const knownKeys = Object.keys(entries);
  const formatKeyError = (key: string): string =>
    Object.hasOwn(keyErrors, key)
      ? keyErrors[key]!
      : `unknown field${formatSuggestion(key, knownKeys) || `; expected one of: ${knownKeys.join(', ')}`}`;
  const objectSchema = v.looseObject(entries, 'required');
  const checkedSchema = refineSchema(objectSchema, (value, report) => {
    for (const key in value) if (!Object.hasOwn(entries, key)) report([key], formatKeyError(key));
  });
  // Valibot silently ignores these three keys.
  const reservedKeysSchema = refineSchema(mappingSchema, (value, report) => {
    for (const key of ['constructor', 'prototype', '__proto__'])
      if (Object.hasOwn(value, key)) report([key], formatKeyError(key));
  });
  return chainSchemas(reservedKeysSchema, checkedSchema) as Schema<ObjectOutput<E>>;
}

/** A mapping that ignores unknown fields. Used for non-policy objects. */
export function createLooseSchema<E extends v.ObjectEntries>(entries: E): Schema<ObjectOutput<E>> {
  return chainSchemas(mappingSchema, v.object(entries, 'required'));
}

/**
 * Adds a cross-field `check`. It runs even if a field is invalid, so that all errors are reported at once, and must
 * therefore accept fields of any type.
 */
export function refineSchema<T>(
  schema: Schema<T>,
  check: (value: Unvalidated<T>, report: ReportIssue) => void,
): Schema<T> {
  return v.pipe(
    schema,
    v.rawCheck(({ dataset: { value }, addIssue }) => {
      if (typeof value !== 'object' || value === null) return;
      check(value as Unvalidated<T>, (path, message) => {
        const pathItems = path.map((key) => ({ type: 'unknown', origin: 'value', input: value, key, value }));
        addIssue({ message, path: pathItems.length > 0 ? (pathItems as [v.UnknownPathItem]) : undefined });
      });
    }),
  );
}

type Unvalidated<T> = { readonly [K in keyof T]?: unknown };

/** Adds a cross-field `check` that runs only if all fields are valid. */
export function refineValidSchema<T>(schema: Schema<T>, check: (value: T, report: ReportIssue) => void): Schema<T> {
  return chainSchemas(
    schema,
    refineSchema(v.unknown() as Schema<T>, (value, report) => check(value as T, report)),
  );
}

export function createListSchema<T>(itemSchema: Schema<T>, min = 0, max = Number.POSITIVE_INFINITY): Schema<T[]> {
  const listSchema = v.array(itemSchema, createMessageFormatter('a list'));
  if (min === 0 && max === Number.POSITIVE_INFINITY) return listSchema;
  return v.pipe(listSchema, v.minLength(min, 'must not be empty'), v.maxLength(max, `must have at most ${max} items`));
}

/** An optional list that defaults to empty. */
export function createOptionalListSchema<T>(
  itemSchema: Schema<T>,
  max?: number,
): v.OptionalSchema<Schema<T[]>, () => []> {
  return v.optional(createListSchema(itemSchema, 0, max), () => []);
}

export function createEnumSchema<const T extends string>(...options: T[]): Schema<T> {
  return v.picklist(options, (issue) => {
    const hint = typeof issue.input === 'string' ? formatSuggestion(issue.input, options) : '';
    return createMessageFormatter(`one of ${options.join(', ')}`)(issue) + hint;
  });
}

export function createIntegerSchema(min: number, max: number): Schema<number> {
  const isValid = (value: unknown): boolean => Number.isInteger(value) && Number(value) >= min && Number(value) <= max;
  return v.custom<number>(isValid, createMessageFormatter(`an integer from ${min} to ${max}`));
}

/** A string that is transformed by `parse`, and is invalid if `parse` returns undefined. */
export function createParserSchema<T>(parse: (text: string) => T | undefined, description: string): Schema<T> {
  return v.pipe(
    stringSchema,
    v.rawTransform(({ dataset: { value }, addIssue, NEVER }) => {
      const result = parse(value);
      if (result === undefined) addIssue({ message: `must be ${description}, not ${JSON.stringify(value)}` });
      return result ?? NEVER;
    }),
  );
}

export function createStringSchema(isValid: (text: string) => boolean, description: string): Schema<string> {
  return v.pipe(stringSchema, v.check(isValid, createMessageFormatter(description)));
}

/** Returns a check that exactly one of `keys` is set. */
export function requireExactlyOne<K extends string>(
  ...keys: K[]
): (value: { readonly [P in K]?: unknown }, report: ReportIssue) => void {
  return (value, report) => {
    const count = keys.filter((key) => value[key] !== undefined).length;
    if (count !== 1) report([], `must set exactly one of ${keys.join(', ')}`);
  };
}

/** A mapping that sets exactly one of its fields. */
export function createUnionSchema<E extends v.ObjectEntries>(entries: E): Schema<ObjectOutput<E>> {
  return refineSchema(createStrictSchema(entries), requireExactlyOne(...Object.keys(entries)));
}

export function isPortName(name: string): boolean {
  return name.length <= 15 && /^[a-z\d]+(-[a-z\d]+)*$/.test(name) && /[a-z]/.test(name);
}

export const addressSchema: Schema<Prefix> = createParserSchema(parseAddress, 'an IP address');
export const cidrSchema: Schema<Prefix> = createParserSchema(parseCidr, 'a CIDR such as 10.0.0.0/8 or 2001:db8::/32');
export const portNumberSchema = createIntegerSchema(1, 65535);
export const protocolSchema = v.optional(createEnumSchema('TCP', 'UDP', 'SCTP'), 'TCP');
