import * as v from 'valibot';
import { parseAddress } from '../../net/prefix.ts';
import { labelsSchema, objectMetadataSchema as metadata } from './metadata.ts';
import {
  addressSchema,
  anySchema,
  booleanSchema,
  cidrSchema,
  createIntegerSchema,
  createListSchema,
  createLooseSchema,
  createOptionalListSchema,
  createParserSchema,
  portNumberSchema,
  protocolSchema,
  type Schema,
  stringSchema,
} from './schema.ts';

// Schemas of the objects that define endpoints. Only fields that affect verdicts are parsed.

/** An optional address, for which "" and "None" mean unset. */
const optionalAddressSchema = v.optional(
  createParserSchema((value) => (value === '' || value === 'None' ? false : parseAddress(value)), 'an IP address'),
);

/** Helm charts use 0 for an unset port. */
const optionalPortSchema = v.optional(createIntegerSchema(0, 65535));

const containerSchema = createLooseSchema({
  name: v.optional(stringSchema),
  restartPolicy: v.optional(stringSchema),
  ports: createOptionalListSchema(
    createLooseSchema({
      name: v.optional(stringSchema),
      containerPort: v.optional(portNumberSchema),
      protocol: protocolSchema,
      hostPort: optionalPortSchema,
      hostIP: optionalAddressSchema,
    }),
  ),
});

const podSpecSchema = v.optional(
  createLooseSchema({
    nodeName: v.optional(stringSchema),
    hostNetwork: v.optional(booleanSchema),
    hostname: v.optional(stringSchema),
    subdomain: v.optional(stringSchema),
    serviceAccountName: v.optional(stringSchema),
    serviceAccount: v.optional(stringSchema),
    containers: createOptionalListSchema(containerSchema),
    initContainers: createOptionalListSchema(containerSchema),
  }),
  {},
);

const podStatusSchema = createLooseSchema({
  phase: v.optional(stringSchema),
  startTime: v.optional(stringSchema),
  conditions: v.optional(
    v.pipe(
      createListSchema(createLooseSchema({ type: v.optional(stringSchema), status: anySchema })),
      v.transform((conditions) => conditions.filter(({ type }) => type === 'Ready')),
    ),
    [],
  ),
  podIP: optionalAddressSchema,
  podIPs: createOptionalListSchema(createLooseSchema({ ip: addressSchema })),
  hostIP: optionalAddressSchema,
  hostIPs: createOptionalListSchema(createLooseSchema({ ip: addressSchema })),
});

const templateSchema = createLooseSchema({
  metadata: v.optional(createLooseSchema({ labels: labelsSchema }), {}),
  spec: podSpecSchema,
});
const countSchema = v.optional(createIntegerSchema(0, 2 ** 31));
const workloadSpecSchema = v.optional(
  createLooseSchema({
    replicas: countSchema,
    serviceName: v.optional(stringSchema),
    parallelism: countSchema,
    completionMode: v.optional(stringSchema),
    ordinals: v.optional(createLooseSchema({ start: countSchema })),
    template: v.optional(templateSchema),
  }),
  {},
);

export const podSchema = createLooseSchema({ metadata, spec: podSpecSchema, status: v.optional(podStatusSchema, {}) });
export const workloadSchema = createLooseSchema({ metadata, spec: workloadSpecSchema });
export const namespaceSchema = createLooseSchema({ metadata });

export const autoscalerSchema = createLooseSchema({
  metadata,
  spec: v.optional(
    createLooseSchema({
      maxReplicas: countSchema,
      scaleTargetRef: v.optional(
        createLooseSchema({ kind: v.optional(stringSchema), name: v.optional(stringSchema) }),
        {},
      ),
    }),
    {},
  ),
});

export const cronJobSchema: Schema<v.InferOutput<typeof workloadSchema>> = v.pipe(
  createLooseSchema({
    metadata,
    spec: v.optional(
      createLooseSchema({ jobTemplate: v.optional(createLooseSchema({ spec: workloadSpecSchema }), {}) }),
      {},
    ),
  }),
  v.transform((job) => ({ metadata: job.metadata, spec: job.spec.jobTemplate.spec })),
);

const nodeAddressSchema = createLooseSchema({ type: stringSchema, address: stringSchema });

export const ciliumNodeSchema = createLooseSchema({
  metadata,
  spec: v.optional(
    createLooseSchema({
      addresses: createOptionalListSchema(createLooseSchema({ ip: optionalAddressSchema })),
      ipam: v.optional(createLooseSchema({ podCIDRs: createOptionalListSchema(cidrSchema) }), {}),
    }),
    {},
  ),
});

export const nodeSchema = createLooseSchema({
  metadata,
  spec: v.optional(
    createLooseSchema({
      podCIDR: v.optional(v.union([v.literal(''), cidrSchema], 'must be a CIDR')),
      podCIDRs: createOptionalListSchema(cidrSchema),
    }),
    {},
  ),
  status: v.optional(
    createLooseSchema({
      addresses: createOptionalListSchema(
        v.pipe(
          nodeAddressSchema,
          v.forward(
            v.check((item) => !item.type.endsWith('IP') || !!parseAddress(item.address), 'must be an IP address'),
            ['address'],
          ),
        ),
      ),
    }),
    {},
  ),
});

const servicePortSchema = createLooseSchema({
  name: v.optional(stringSchema, ''),
  protocol: protocolSchema,
  port: portNumberSchema,
  nodePort: optionalPortSchema,
  targetPort: v.optional(v.union([createIntegerSchema(0, 65535), stringSchema], 'must be a port number or name')),
});

export const serviceSchema = createLooseSchema({
  metadata,
  spec: v.optional(
    createLooseSchema({
      type: v.optional(stringSchema),
      selector: labelsSchema,
      clusterIP: v.optional(v.union([v.literal('None'), optionalAddressSchema], 'must be an IP address or None')),
      clusterIPs: createOptionalListSchema(optionalAddressSchema),
      ipFamilies: createOptionalListSchema(stringSchema),
      ipFamilyPolicy: v.optional(stringSchema),
      sessionAffinity: v.optional(stringSchema),
      externalIPs: createOptionalListSchema(addressSchema),
      externalName: v.optional(stringSchema),
      loadBalancerIP: optionalAddressSchema,
      loadBalancerSourceRanges: createOptionalListSchema(stringSchema),
      externalTrafficPolicy: v.optional(stringSchema),
      publishNotReadyAddresses: v.optional(booleanSchema),
      ports: createOptionalListSchema(servicePortSchema),
    }),
    {},
  ),
  status: v.optional(
    createLooseSchema({
      loadBalancer: v.optional(
        createLooseSchema({ ingress: createOptionalListSchema(createLooseSchema({ ip: optionalAddressSchema })) }),
        {},
      ),
    }),
    {},
  ),
});

const backendPortsSchema = createOptionalListSchema(
  createLooseSchema({
    name: v.optional(stringSchema, ''),
    protocol: protocolSchema,
    port: v.optional(portNumberSchema),
  }),
);

export const endpointSliceSchema = createLooseSchema({
  metadata,
  ports: backendPortsSchema,
  endpoints: createOptionalListSchema(
    createLooseSchema({
      addresses: createOptionalListSchema(stringSchema),
      conditions: v.optional(
        createLooseSchema({
          ready: v.optional(booleanSchema),
          serving: v.optional(booleanSchema),
          terminating: v.optional(booleanSchema),
        }),
        {},
      ),
    }),
  ),
});

export const endpointsSchema = createLooseSchema({
  metadata,
  subsets: createOptionalListSchema(
    createLooseSchema({
      ports: backendPortsSchema,
      addresses: createOptionalListSchema(createLooseSchema({ ip: stringSchema })),
    }),
  ),
});

export type PodSpec = v.InferOutput<typeof podSpecSchema>;
