import * as v from 'valibot';
import { formatSuggestion } from '../suggest.ts';
import { compileRegex } from './regex.ts';
import {
  createEnumSchema,
  createIntegerSchema,
  createListSchema,
  createOptionalListSchema,
  createParserSchema,
  createStrictSchema,
  createStringSchema,
  createUnionSchema,
  isPortName,
  refineValidSchema,
  requireExactlyOne,
  stringSchema,
} from './schema.ts';

// The L4 and L7 parts of a Cilium rule: the CRD schema plus the Cilium agent's validation.

const ICMP_TYPES: Record<'IPv4' | 'IPv6', Record<string, number>> = {
  IPv4: {
    EchoReply: 0,
    DestinationUnreachable: 3,
    Redirect: 5,
    Echo: 8,
    EchoRequest: 8,
    RouterAdvertisement: 9,
    RouterSelection: 10,
    TimeExceeded: 11,
    ParameterProblem: 12,
    Timestamp: 13,
    TimestampReply: 14,
    Photuris: 40,
    ExtendedEchoRequest: 42,
    ExtendedEchoReply: 43,
  },
  IPv6: {
    DestinationUnreachable: 1,
    PacketTooBig: 2,
    TimeExceeded: 3,
    ParameterProblem: 4,
    EchoRequest: 128,
    EchoReply: 129,
    MulticastListenerQuery: 130,
    MulticastListenerReport: 131,
    MulticastListenerDone: 132,
    RouterSolicitation: 133,
    RouterAdvertisement: 134,
    NeighborSolicitation: 135,
    NeighborAdvertisement: 136,
    RedirectMessage: 137,
    RouterRenumbering: 138,
    ICMPNodeInformationQuery: 139,
    ICMPNodeInformationResponse: 140,
    InverseNeighborDiscoverySolicitation: 141,
    InverseNeighborDiscoveryAdvertisement: 142,
    HomeAgentAddressDiscoveryRequest: 144,
    HomeAgentAddressDiscoveryReply: 145,
    MobilePrefixSolicitation: 146,
    MobilePrefixAdvertisement: 147,
    DuplicateAddressRequestCodeSuffix: 157,
    DuplicateAddressConfirmationCodeSuffix: 158,
    ExtendedEchoRequest: 160,
    ExtendedEchoReply: 161,
  },
};

export function parseIcmpType({
  family,
  type,
}: {
  family: 'IPv4' | 'IPv6';
  type: number | string;
}): number | undefined {
  if (/^(0|[1-9]\d*)$/.test(String(type))) return Number(type) <= 255 ? Number(type) : undefined;
  return Object.hasOwn(ICMP_TYPES[family], type) ? ICMP_TYPES[family][type] : undefined;
}

const icmpFieldSchema = refineValidSchema(
  createStrictSchema({
    family: v.optional(createEnumSchema('IPv4', 'IPv6'), 'IPv4'),
    type: v.union([v.number(), v.string()], 'must be a number or a name'),
  }),
  (field, report) => {
    const hint = formatSuggestion(String(field.type), Object.keys(ICMP_TYPES[field.family]));
    if (parseIcmpType(field) === undefined)
      report(['type'], `must be a number up to 255 or the name of an ${field.family} ICMP type${hint}`);
  },
);

export const icmpsSchema = createOptionalListSchema(
  createStrictSchema({ fields: createOptionalListSchema(icmpFieldSchema, 40) }),
);

/** Parses a port name or number. As in Go, a leading zero means octal. */
function parsePort(port: string): number | string | undefined {
  if (isPortName(port.toLowerCase())) return port.toLowerCase();
  const portNumber = /^0[0-7]*$/.test(port)
    ? Number.parseInt(port, 8)
    : /^[1-9]\d*$/.test(port)
      ? Number(port)
      : Number.NaN;
  return port === '' ? 0 : portNumber <= 65535 ? portNumber : undefined;
}

const portSchema = refineValidSchema(
  createStrictSchema({
    port: v.optional(createParserSchema(parsePort, 'a port number up to 65535, or a port name'), ''),
    endPort: v.optional(createIntegerSchema(0, 65535)),
    protocol: v.optional(
      createEnumSchema('TCP', 'UDP', 'SCTP', 'VRRP', 'IGMP', 'GRE', 'IPIP', 'IPV6', 'ESP', 'AH', 'ANY'),
      'ANY',
    ),
  }),
  ({ port, protocol }, report) => {
    if (port !== 0 && !['TCP', 'UDP', 'SCTP', 'ANY'].includes(protocol))
      report(['port'], `must be empty or "0": ${protocol} has no ports`);
  },
);

// Equivalent to the CRD's regular expression, which can take exponential time, but runs in linear time.
const isDomain = (name: string, characters: RegExp): boolean =>
  name.length <= 255 && characters.test(name) && !/^\.|\.\./.test(name);
const domainNameSchema = createStringSchema(
  (name) => isDomain(name, /^[-\w.]+$/),
  'a domain name of at most 255 letters, digits, "-", "_" and "." (use matchPattern for "*")',
);
const domainPatternSchema = createStringSchema(
  (name) => isDomain(name, /^[-\w.*]+$/),
  'a pattern of at most 255 letters, digits, "-", "_", "." and "*"',
);

export const domainSelectorSchema = createUnionSchema({
  matchName: v.optional(domainNameSchema),
  matchPattern: v.optional(domainPatternSchema),
});

const regexSchema = v.optional(
  v.pipe(
    stringSchema,
    v.rawCheck(({ dataset, addIssue }) => {
      try {
        if (dataset.typed) compileRegex(dataset.value);
      } catch (error) {
        addIssue({ message: `must be an RE2 regular expression: ${(error as Error).message}` });
      }
    }),
  ),
);

const nameSchema = createStringSchema((value) => value !== '', 'a name');
const secretSchema = createStrictSchema({ name: stringSchema, namespace: v.optional(stringSchema) });
const tlsSchema = v.optional(
  createStrictSchema({
    secret: secretSchema,
    certificate: v.optional(stringSchema),
    privateKey: v.optional(stringSchema),
    trustedCA: v.optional(stringSchema),
  }),
);

const httpRuleSchema = createStrictSchema({
  method: regexSchema,
  path: regexSchema,
  host: regexSchema,
  headers: createOptionalListSchema(stringSchema),
  headerMatches: createOptionalListSchema(
    createStrictSchema({
      name: nameSchema,
      value: v.optional(stringSchema),
      secret: v.optional(secretSchema),
      mismatch: v.optional(createEnumSchema('LOG', 'ADD', 'DELETE', 'REPLACE')),
    }),
  ),
});

const REMOVED_MESSAGE = 'has been removed from Cilium; only http and dns rules remain';
const l7RulesSchema = refineValidSchema(
  createStrictSchema(
    { http: v.optional(createListSchema(httpRuleSchema)), dns: v.optional(createListSchema(domainSelectorSchema)) },
    { kafka: REMOVED_MESSAGE, l7: REMOVED_MESSAGE, l7proto: REMOVED_MESSAGE },
  ),
  requireExactlyOne('http', 'dns'),
);

const listenerSchema = createStrictSchema({
  name: nameSchema,
  priority: v.optional(createIntegerSchema(1, 100)),
  envoyConfig: createStrictSchema({
    name: nameSchema,
    kind: v.optional(createEnumSchema('CiliumEnvoyConfig', 'CiliumClusterwideEnvoyConfig')),
  }),
});

export function createPortRuleSchema(direction: 'ingress' | 'egress'): v.GenericSchema<unknown, PortRule> {
  return refineValidSchema(portRuleSchema, (rule, report) => {
    const [hasHttp, hasDns] = [!!rule.rules?.http?.length, !!rule.rules?.dns?.length];
    if (hasDns && direction === 'ingress') report(['rules', 'dns'], 'DNS rules apply only to egress');
    if (hasDns && rule.ports.length === 0) report(['ports'], 'DNS rules need a port');
    rule.ports.forEach(({ port, endPort = 0, protocol }, i) => {
      if ((hasHttp || hasDns) && port === 0) report(['ports', i, 'port'], 'L7 rules need a port other than 0');
      if (hasHttp && protocol !== 'TCP') report(['ports', i, 'protocol'], 'must be TCP with HTTP rules');
      if (hasDns && endPort > Number(port)) report(['ports', i, 'endPort'], 'DNS rules do not support a port range');
    });
    if (rule.serverNames && (hasHttp || hasDns) && !rule.terminatingTLS)
      report(['serverNames'], 'needs terminatingTLS when there are L7 rules');
    if (new Set(rule.serverNames).size < (rule.serverNames?.length ?? 0))
      report(['serverNames'], 'must not repeat a name');
    if (rule.listener && direction === 'ingress') report(['listener'], 'applies only to egress');
    if (rule.listener && (hasHttp || hasDns)) report(['listener'], 'cannot be combined with L7 rules');
  });
}

const portRuleSchema = createStrictSchema({
  ports: createOptionalListSchema(portSchema, 40),
  rules: v.optional(l7RulesSchema),
  serverNames: v.optional(createListSchema(domainPatternSchema, 1)),
  terminatingTLS: tlsSchema,
  originatingTLS: tlsSchema,
  listener: v.optional(listenerSchema),
});

export const denyPortRuleSchema = createStrictSchema(
  { ports: createOptionalListSchema(portSchema) },
  { rules: 'deny rules cannot have L7 rules' },
);

export type PortRule = v.InferOutput<typeof portRuleSchema>;
export type HttpRule = v.InferOutput<typeof httpRuleSchema>;
export type DomainSelector = v.InferOutput<typeof domainSelectorSchema>;
