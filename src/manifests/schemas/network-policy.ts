import * as v from 'valibot';
import { containsPrefix, type Prefix } from '../../net/prefix.ts';
import { labelSelectorSchema, policyFields } from './metadata.ts';
import {
  cidrSchema,
  createEnumSchema,
  createOptionalListSchema,
  createStrictSchema,
  isMapping,
  isPortName,
  portNumberSchema,
  protocolSchema,
  refineSchema,
} from './schema.ts';

const portOrNameSchema = v.custom<number | string>(
  (port) => (typeof port === 'string' ? isPortName(port) : v.is(portNumberSchema, port)),
  ({ input }) => {
    const hint = /^\d+$/.test(String(input)) && typeof input === 'string' ? '; remove the quotes' : '';
    const rangeHint = /^\d+-\d+$/.test(String(input)) ? '; a range is written with endPort' : '';
    return `must be a number from 1 to 65535 or a lower-case port name of at most 15 characters, not ${JSON.stringify(input)}${hint}${rangeHint}`;
  },
);

const portSchema = refineSchema(
  createStrictSchema({
    protocol: protocolSchema,
    port: v.optional(portOrNameSchema),
    endPort: v.optional(portNumberSchema),
  }),
  ({ port, endPort }, report) => {
    if (typeof endPort !== 'number') return;
    if (typeof port !== 'number') report(['endPort'], 'requires a numeric port');
    else if (endPort < port) report(['endPort'], `must not be less than port (${port})`);
  },
);

const isPrefix = (value: unknown): value is Prefix => isMapping(value) && Array.isArray(value.words);

const ipBlockSchema = refineSchema(
  createStrictSchema({ cidr: cidrSchema, except: createOptionalListSchema(cidrSchema) }),
  (block, report) => {
    const outer = block.cidr;
    if (!isPrefix(outer) || !Array.isArray(block.except)) return;
    block.except.forEach((excluded, i) => {
      if (isPrefix(excluded) && !(containsPrefix(outer, excluded) && excluded.length > outer.length)) {
        report(['except', i], `must be a strict subset of ${outer.text}`);
      }
    });
  },
);

const peerSchema = refineSchema(
  createStrictSchema({
    podSelector: v.optional(labelSelectorSchema),
    namespaceSelector: v.optional(labelSelectorSchema),
    ipBlock: v.optional(ipBlockSchema),
  }),
  ({ podSelector, namespaceSelector, ipBlock }, report) => {
    const hasSelector = podSelector !== undefined || namespaceSelector !== undefined;
    if (ipBlock !== undefined && hasSelector) report([], 'may not set ipBlock together with a selector');
    if (ipBlock === undefined && !hasSelector) report([], 'must set podSelector, namespaceSelector or ipBlock');
  },
);

// The API server decodes a null list item as an empty mapping.
const peersSchema = createOptionalListSchema(v.nullish(peerSchema, {}));
const portsSchema = createOptionalListSchema(v.nullish(portSchema, {}));

const specSchema = createStrictSchema({
  podSelector: v.optional(labelSelectorSchema, {}),
  policyTypes: createOptionalListSchema(createEnumSchema('Ingress', 'Egress'), 2),
  ingress: createOptionalListSchema(v.nullish(createStrictSchema({ from: peersSchema, ports: portsSchema }), {})),
  egress: createOptionalListSchema(v.nullish(createStrictSchema({ to: peersSchema, ports: portsSchema }), {})),
});

export const networkPolicySchema = createStrictSchema({ ...policyFields, spec: v.optional(specSchema, {}) });

export type NetworkPolicyPeer = v.InferOutput<typeof peerSchema>;
export type NetworkPolicyPort = v.InferOutput<typeof portSchema>;
