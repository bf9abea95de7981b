import * as v from 'valibot';
import {
  anySchema,
  chainSchemas,
  createEnumSchema,
  createLooseSchema,
  createOptionalListSchema,
  createStrictSchema,
  createStringSchema,
  isMapping,
  refineSchema,
  type Schema,
  stringSchema,
} from './schema.ts';

// Schemas common to all kinds: names, labels and label selectors.

export type Labels = ReadonlyMap<string, string>;

export interface LabelSelector {
  readonly matchLabels: Labels;
  readonly matchExpressions: readonly {
    readonly key: string;
    readonly operator: 'In' | 'NotIn' | 'Exists' | 'DoesNotExist';
    readonly values: readonly string[];
  }[];
}

const NAME_RULE = 'at most 63 letters, digits, "-", "_" or ".", with a letter or digit at each end';
const KEY_RULE = `a label key (an optional DNS prefix and "/", then ${NAME_RULE})`;
const VALUE_RULE = `a label value (empty, or ${NAME_RULE})`;

export function isSubdomain(name: string): boolean {
  return name.length <= 253 && /^[a-z\d]([-a-z\d]*[a-z\d])?(\.[a-z\d]([-a-z\d]*[a-z\d])?)*$/.test(name);
}

export function isNamespaceName(name: string): boolean {
  return name.length <= 63 && !name.includes('.') && isSubdomain(name);
}

function isLabelValue(value: string): boolean {
  return value.length <= 63 && /^([a-z\d]([-\w.]*[a-z\d])?)?$/i.test(value);
}

export function isLabelKey(key: string): boolean {
  const slash = key.indexOf('/');
  return (
    (slash < 0 || isSubdomain(key.slice(0, slash))) && slash < key.length - 1 && isLabelValue(key.slice(slash + 1))
  );
}

/** Outputs a Map, because "constructor" is a valid label key. As in the API server, error paths omit the key. */
function createLabelMapSchema(isKey: (key: string) => boolean): v.OptionalSchema<Schema<Labels>, () => object> {
  const toMap = v.rawTransform<unknown, Labels>(({ dataset: { value }, addIssue }) => {
    const labels = new Map<string, string>();
    if (!isMapping(value)) addIssue({ message: 'must be a mapping of label keys to values' });
    else
      for (const key in value) {
        const label = value[key];
        if (!isKey(key)) addIssue({ message: `${JSON.stringify(key)} is not ${KEY_RULE}` });
        if (typeof label !== 'string') {
          addIssue({
            message: `the value of "${key}" must be a string, not ${JSON.stringify(label)}; put it in quotes`,
          });
        } else if (!isLabelValue(label)) addIssue({ message: `${JSON.stringify(label)} is not ${VALUE_RULE}` });
        labels.set(key, label as string);
      }
    return labels;
  });
  return v.optional(v.pipe(v.unknown(), toMap), () => ({}));
}

export function createSelectorSchema(isKey: (key: string) => boolean): Schema<LabelSelector> {
  const expressionSchema = createStrictSchema({
    key: createStringSchema(isKey, KEY_RULE),
    operator: createEnumSchema('In', 'NotIn', 'Exists', 'DoesNotExist'),
    values: createOptionalListSchema(createStringSchema(isLabelValue, VALUE_RULE)),
  });
  const checkedSchema = refineSchema(expressionSchema, ({ operator, values }, report) => {
    const isEmpty = Array.isArray(values) && values.length === 0;
    if (isEmpty && (operator === 'In' || operator === 'NotIn'))
      report(['values'], `must not be empty with ${operator}`);
    if (!isEmpty && (operator === 'Exists' || operator === 'DoesNotExist'))
      report(['values'], `must be empty with ${operator}`);
  });
  return createStrictSchema({
    matchLabels: createLabelMapSchema(isKey),
    matchExpressions: createOptionalListSchema(checkedSchema),
  });
}

export const labelsSchema = createLabelMapSchema(isLabelKey);
export const labelSelectorSchema = createSelectorSchema(isLabelKey);

const commonFields = {
  name: createStringSchema(isSubdomain, 'a DNS subdomain (at most 253 lower-case letters, digits, "-" or ".")'),
  namespace: v.optional(
    createStringSchema((name) => name === '' || isNamespaceName(name), 'a namespace name (a DNS label)'),
  ),
  labels: labelsSchema,
  creationTimestamp: v.optional(stringSchema),
  deletionTimestamp: v.optional(stringSchema),
};

export const objectMetadataSchema = createLooseSchema({
  ...commonFields,
  annotations: v.optional(
    createLooseSchema({ 'tapwall/entity': v.optional(createEnumSchema('health', 'init', 'ingress', 'unmanaged')) }),
  ),
  ownerReferences: createOptionalListSchema(createLooseSchema({ kind: stringSchema, name: stringSchema })),
});

/** The top-level fields, other than `spec`, common to all policy kinds. */
export const policyFields = {
  apiVersion: anySchema,
  kind: anySchema,
  status: anySchema,
  metadata: createStrictSchema({
    ...commonFields,
    annotations: v.optional(
      refineSchema(
        v.looseObject({ 'tapwall/audit': v.optional(chainSchemas(stringSchema, createEnumSchema('true', 'false'))) }),
        (value, report) => {
          const unknownKeys = Object.keys(value).filter((key) => key.startsWith('tapwall/') && key !== 'tapwall/audit');
          for (const [key, annotation] of Object.entries(value)) {
            if (!isLabelKey(key.toLowerCase())) report([], `${JSON.stringify(key)} is not ${KEY_RULE}`);
            if (typeof (annotation ?? '') !== 'string' && key !== 'tapwall/audit')
              report([key], 'must be a string; put the value in quotes');
          }
          for (const key of unknownKeys) report([key], 'unknown annotation; policies accept only "tapwall/audit"');
        },
      ),
    ),
    generation: v.optional(v.number('must be a number')),
    generateName: anySchema,
    selfLink: anySchema,
    uid: anySchema,
    resourceVersion: anySchema,
    deletionGracePeriodSeconds: anySchema,
    ownerReferences: anySchema,
    finalizers: anySchema,
    managedFields: anySchema,
  }),
};
