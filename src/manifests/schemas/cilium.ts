import * as v from 'valibot';
import { containsPrefix } from '../../net/prefix.ts';
import {
  createPortRuleSchema,
  denyPortRuleSchema,
  domainSelectorSchema,
  icmpsSchema,
  type PortRule,
} from './cilium-ports.ts';
import { createSelectorSchema, isLabelKey, isSubdomain, policyFields } from './metadata.ts';
import {
  booleanSchema,
  cidrSchema,
  createEnumSchema,
  createListSchema,
  createOptionalListSchema,
  createStrictSchema,
  createStringSchema,
  type ObjectOutput,
  type ReportIssue,
  refineSchema,
  refineValidSchema,
  requireExactlyOne,
  type Schema,
  stringSchema,
} from './schema.ts';

/** A key may have a label source prefix, as in `k8s:app`. */
const selectorSchema = createSelectorSchema((key) =>
  isLabelKey(key.replace(/^[-\w]*:/, '').replace(/^io\.cilium\.k8s\.namespace\.labels\./, '')),
);

const cidrRuleSchema = refineValidSchema(
  refineSchema(
    createStrictSchema({
      cidr: v.optional(cidrSchema),
      cidrGroupRef: v.optional(createStringSchema(isSubdomain, 'the name of a CiliumCIDRGroup')),
      cidrGroupSelector: v.optional(selectorSchema),
      except: createOptionalListSchema(cidrSchema),
    }),
    requireExactlyOne('cidr', 'cidrGroupRef', 'cidrGroupSelector'),
  ),
  (rule, report) => {
    for (const [i, excluded] of rule.except.entries()) {
      if (rule.cidr && !containsPrefix(rule.cidr, excluded))
        report(['except', i], `must be a subset of ${rule.cidr.text}`);
    }
  },
);

const cloudGroupSchema = createStrictSchema({
  aws: v.optional(
    createStrictSchema({
      labels: v.optional(v.record(stringSchema, stringSchema)),
      region: v.optional(stringSchema),
      securityGroupsIds: createOptionalListSchema(stringSchema),
      securityGroupsNames: createOptionalListSchema(stringSchema),
    }),
  ),
});

const serviceRuleSchema = createStrictSchema({
  k8sService: v.optional(
    createStrictSchema({ serviceName: v.optional(stringSchema), namespace: v.optional(stringSchema) }),
  ),
  k8sServiceSelector: v.optional(createStrictSchema({ selector: selectorSchema, namespace: v.optional(stringSchema) })),
});

const entitySchema = createEnumSchema(
  'all',
  'world',
  'cluster',
  'cluster-mesh',
  'host',
  'init',
  'ingress',
  'unmanaged',
  'remote-node',
  'health',
  'none',
  'kube-apiserver',
);

/** The peer fields, without the prefix `from` or `to`. Unlike an absent list, an empty one matches nothing. */
const PEER_FIELDS = {
  Endpoints: v.optional(createListSchema(selectorSchema)),
  Entities: v.optional(createListSchema(entitySchema)),
  CIDR: v.optional(createListSchema(cidrSchema)),
  CIDRSet: v.optional(createListSchema(cidrRuleSchema)),
  Nodes: v.optional(createListSchema(selectorSchema)),
  Groups: v.optional(createListSchema(cloudGroupSchema)),
  Services: v.optional(createListSchema(serviceRuleSchema)),
  FQDNs: v.optional(createListSchema(domainSelectorSchema)),
};

const authenticationSchema = v.optional(
  createStrictSchema({ mode: createEnumSchema('disabled', 'required', 'test-always-fail') }),
);
const requiresSchema = v.optional(
  v.custom(
    (value) => Array.isArray(value) && value.length === 0,
    'was removed in Cilium 1.19; put its labels in the other selectors',
  ),
);

export type CiliumPeers = ObjectOutput<typeof PEER_FIELDS>;

/** One item of `ingress`, `egress`, `ingressDeny` or `egressDeny`. */
export interface CiliumEntry {
  readonly peers: CiliumPeers;
  readonly toPorts: readonly (Partial<PortRule> & Pick<PortRule, 'ports'>)[];
  readonly icmps: v.InferOutput<typeof icmpsSchema>;
  readonly authentication?: v.InferOutput<typeof authenticationSchema>;
}

function createEntriesSchema(
  direction: 'ingress' | 'egress',
  action: 'allow' | 'deny',
): v.OptionalSchema<Schema<CiliumEntry[]>, () => []> {
  const prefix = direction === 'ingress' ? 'from' : 'to';
  const kinds = (Object.keys(PEER_FIELDS) as (keyof CiliumPeers)[]).filter((kind) =>
    kind === 'Services' ? direction === 'egress' : kind !== 'FQDNs' || (direction === 'egress' && action === 'allow'),
  );
  const fields: v.ObjectEntries = {
    ...Object.fromEntries(kinds.map((kind) => [prefix + kind, PEER_FIELDS[kind]])),
    [`${prefix}Requires`]: requiresSchema,
    toPorts: createOptionalListSchema(action === 'allow' ? createPortRuleSchema(direction) : denyPortRuleSchema),
    icmps: icmpsSchema,
    ...(action === 'allow' && { authentication: authenticationSchema }),
  };
  const checkedSchema = refineSchema(
    createStrictSchema(fields, { toFQDNs: 'is supported only in egress allow rules' }),
    (entry, report) => {
      const usedFields = kinds.map((kind) => prefix + kind).filter((field) => isNonEmpty(entry[field]));
      if (usedFields.length > 1)
        report([usedFields[1]!], `cannot be combined with ${usedFields[0]}; use separate rules`);
      if (isNonEmpty(entry.icmps) && isNonEmpty(entry.toPorts))
        report(['icmps'], 'cannot be combined with toPorts; use separate rules');
    },
  );
  const extractPeers = (entry: Record<string, unknown>): CiliumPeers =>
    Object.fromEntries(kinds.map((kind) => [kind, entry[prefix + kind]]));
  return createOptionalListSchema(
    v.pipe(
      checkedSchema,
      v.transform((entry) => ({ ...entry, peers: extractPeers(entry) }) as unknown as CiliumEntry),
    ),
  );
}

function isNonEmpty(value: unknown): boolean {
  return Array.isArray(value) ? value.length > 0 : value !== undefined;
}

const ruleSchema = createStrictSchema({
  description: v.optional(stringSchema),
  endpointSelector: v.optional(selectorSchema),
  nodeSelector: v.optional(selectorSchema),
  ingress: createEntriesSchema('ingress', 'allow'),
  ingressDeny: createEntriesSchema('ingress', 'deny'),
  egress: createEntriesSchema('egress', 'allow'),
  egressDeny: createEntriesSchema('egress', 'deny'),
  enableDefaultDeny: v.optional(
    createStrictSchema({ ingress: v.optional(booleanSchema), egress: v.optional(booleanSchema) }),
    {},
  ),
  labels: createOptionalListSchema(
    createStrictSchema({ key: stringSchema, value: v.optional(stringSchema), source: v.optional(stringSchema) }),
  ),
  log: v.optional(
    createStrictSchema({
      value: v.optional(createStringSchema((value) => /^\P{C}{0,32}$/u.test(value), 'at most 32 printable characters')),
    }),
  ),
});

export type CiliumRule = v.InferOutput<typeof ruleSchema>;

function checkHostRule(rule: CiliumRule, report: ReportIssue): void {
  for (const direction of rule.nodeSelector ? (['ingress', 'egress'] as const) : []) {
    for (const [i, { toPorts }] of rule[direction].entries()) {
      const j = toPorts.findIndex(({ rules }) => rules?.http?.length);
      if (j >= 0) report([direction, i, 'toPorts', j, 'rules'], 'a host policy supports no L7 rules except egress DNS');
    }
  }
}

function createPolicySchema(
  scope: 'namespaced' | 'cluster',
): Schema<ObjectOutput<typeof policyFields> & { spec?: CiliumRule; specs: CiliumRule[] }> {
  const checkedSchema = refineSchema(ruleSchema, (rule, report) => {
    if (scope === 'namespaced' && rule.nodeSelector)
      report(['nodeSelector'], 'is allowed only in a CiliumClusterwideNetworkPolicy');
    else requireExactlyOne('endpointSelector', 'nodeSelector')(rule, report);
    if (![rule.ingress, rule.ingressDeny, rule.egress, rule.egressDeny].some(isNonEmpty)) {
      report(
        [],
        'must have at least one item in ingress, ingressDeny, egress or egressDeny; to deny everything, write "ingress: [{}]"',
      );
    }
  });
  const policyRuleSchema = refineValidSchema(checkedSchema, checkHostRule);
  return refineSchema(
    createStrictSchema({
      ...policyFields,
      spec: v.optional(policyRuleSchema),
      specs: createOptionalListSchema(policyRuleSchema),
    }),
    ({ spec, specs }, report) => {
      if (spec === undefined && !isNonEmpty(specs)) report(['spec'], 'spec or specs is required');
    },
  );
}

export const namespacedPolicySchema = createPolicySchema('namespaced');
export const clusterwidePolicySchema = createPolicySchema('cluster');
export const cidrGroupSchema = createStrictSchema({
  ...policyFields,
  spec: createStrictSchema({ externalCIDRs: createListSchema(cidrSchema) }),
});
