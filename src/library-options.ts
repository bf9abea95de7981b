import * as v from 'valibot';
import { MAX_CONNECTIONS } from './datapath/limits/constants.ts';
import { formatFieldPath } from './manifests/diagnostic.ts';
import {
  booleanSchema,
  createEnumSchema,
  createIntegerSchema,
  createListSchema,
  createStrictSchema,
  type Schema,
  stringSchema,
} from './manifests/schemas/schema.ts';

// The library's options are validated at run time, because a misspelled one in JavaScript could allow all traffic.

const createOptionsSchema = (entries: v.ObjectEntries): Schema<unknown> =>
  createStrictSchema(Object.fromEntries(Object.entries(entries).map(([key, schema]) => [key, v.optional(schema)])));
const createCountSchema = (min: number): Schema<number> => createIntegerSchema(min, Number.MAX_SAFE_INTEGER);
const denyResponseSchema = createEnumSchema('none', 'icmp', 'reset');
const enforcementModeSchema = createEnumSchema('default', 'always', 'never');
const semanticsSchema = createEnumSchema('kubernetes', 'cilium');
const stringListSchema = createListSchema(stringSchema);

const INPUT_OPTIONS = {
  files: stringListSchema,
  kustomize: stringListSchema,
  exclude: stringListSchema,
  vars: v.record(stringSchema, stringSchema),
  skipKinds: stringListSchema,
  clusterName: stringSchema,
  podCidrs: stringListSchema,
  hosts: stringListSchema,
  kubeconfig: stringSchema,
  context: stringSchema,
  namespace: stringSchema,
  enablePolicy: enforcementModeSchema,
  semantics: semanticsSchema,
};
const SCOPE_OPTIONS = {
  namespace: stringSchema,
  by: createEnumSchema('workload', 'pod'),
  inNamespace: stringListSchema,
  workload: stringListSchema,
};
const TRAFFIC_OPTIONS = { decap: booleanSchema, signal: v.instance(AbortSignal) };
const loadOptionsSchema = createOptionsSchema({ ...INPUT_OPTIONS, text: stringSchema });

const OPTION_SCHEMAS = {
  load: loadOptionsSchema,
  validate: loadOptionsSchema,
  check: createOptionsSchema({
    namespace: stringSchema,
    auditMode: booleanSchema,
    method: stringSchema,
    path: stringSchema,
    host: stringSchema,
    headers: stringListSchema,
    serverName: stringSchema,
    query: stringSchema,
  }),
  test: createOptionsSchema({ namespace: stringSchema, auditMode: booleanSchema }),
  matrix: createOptionsSchema({ ...SCOPE_OPTIONS, from: stringListSchema, to: stringListSchema }),
  diff: createOptionsSchema({
    ...INPUT_OPTIONS,
    ...SCOPE_OPTIONS,
    ...TRAFFIC_OPTIONS,
    base: stringListSchema,
    baseKustomize: stringListSchema,
    baseRef: stringSchema,
    baseSemantics: semanticsSchema,
    baseEnablePolicy: enforcementModeSchema,
    traffic: stringListSchema,
    onWarning: v.function(),
  }),
  learn: createOptionsSchema({ ...TRAFFIC_OPTIONS, cilium: booleanSchema, onWarning: v.function() }),
  replay: createOptionsSchema({
    ...TRAFFIC_OPTIONS,
    forwarded: stringSchema,
    dropped: stringSchema,
    responses: stringSchema,
    verdicts: stringSchema,
    flows: stringSchema,
    flowsFormat: createEnumSchema('json', 'text'),
    policyDenyResponse: denyResponseSchema,
    ingressDenyResponse: denyResponseSchema,
    dnsRefusal: createEnumSchema('refused', 'nxdomain'),
    dnsMinTtl: createCountSchema(0),
    maxFlows: createIntegerSchema(16, MAX_CONNECTIONS),
    auditMode: booleanSchema,
    coverage: booleanSchema,
    loop: createCountSchema(1),
    top: createCountSchema(0),
    onProgress: v.function(),
  }),
};

export function validateOptions(functionName: keyof typeof OPTION_SCHEMAS, value: unknown): void {
  const [issue] = v.safeParse(OPTION_SCHEMAS[functionName], value).issues ?? [];
  if (!issue) return;
  const path = formatFieldPath(['options', ...(issue.path ?? []).map(({ key }) => key as string | number)]);
  throw new TypeError(`${functionName}: ${path}: ${issue.message}`);
}
