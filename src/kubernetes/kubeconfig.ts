import { readFileSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { load } from 'js-yaml';
import * as v from 'valibot';

// Parsed here because @kubernetes/client-node drops fields that kubectl supports, such as tokenFile and extensions.

/** As in kubectl, null and the empty string both mean unset. */
const stringSchema = v.pipe(
  v.nullish(v.string(), ''),
  v.transform((value) => value || undefined),
);
const booleanSchema = v.nullish(v.boolean(), false);
const createArraySchema = <S extends v.GenericSchema>(item: S) => v.nullish(v.array(item), []);

const kubeconfigSchema = v.object({
  'current-context': stringSchema,
  contexts: createArraySchema(
    v.object({ name: stringSchema, context: v.nullish(v.object({ cluster: stringSchema, user: stringSchema })) }),
  ),
  clusters: createArraySchema(v.object({ name: stringSchema, cluster: v.optional(v.unknown()) })),
  users: createArraySchema(v.object({ name: stringSchema, user: v.optional(v.unknown()) })),
});

function createEntrySchemas(directory: string) {
  const pathSchema = v.pipe(
    stringSchema,
    v.transform((value) => value && resolve(directory, value)),
  );
  const execSchema = v.object({
    apiVersion: v.string(),
    // A command without a slash is resolved through PATH.
    command: v.pipe(
      v.string(),
      v.transform((command) => (command.includes('/') ? resolve(directory, command) : command)),
    ),
    args: createArraySchema(v.string()),
    env: createArraySchema(v.object({ name: v.string(), value: stringSchema })),
    installHint: stringSchema,
    interactiveMode: stringSchema,
    provideClusterInfo: booleanSchema,
  });
  return {
    cluster: v.object({
      server: v.pipe(
        v.string(),
        v.transform((server) => (server.includes('://') ? server : `https://${server}`)),
        v.url(),
        v.regex(/^https?:/),
      ),
      'certificate-authority': pathSchema,
      'certificate-authority-data': stringSchema,
      'insecure-skip-tls-verify': booleanSchema,
      'tls-server-name': stringSchema,
      'proxy-url': stringSchema,
      extensions: createArraySchema(v.object({ name: stringSchema, extension: v.optional(v.unknown()) })),
    }),
    user: v.object({
      token: stringSchema,
      tokenFile: pathSchema,
      username: stringSchema,
      password: stringSchema,
      'client-certificate': pathSchema,
      'client-certificate-data': stringSchema,
      'client-key': pathSchema,
      'client-key-data': stringSchema,
      'auth-provider': v.optional(v.unknown()),
      exec: v.nullish(execSchema),
      as: stringSchema,
      'as-uid': stringSchema,
      'as-groups': createArraySchema(v.string()),
      'as-user-extra': v.nullish(v.record(v.string(), v.array(v.string())), {}),
    }),
  };
}

export type ClusterEntry = v.InferOutput<ReturnType<typeof createEntrySchemas>['cluster']>;
export type UserEntry = v.InferOutput<ReturnType<typeof createEntrySchemas>['user']>;

export interface KubeContext {
  readonly name: string;
  readonly cluster: ClusterEntry;
  readonly user: UserEntry;
}

/** Reads `context` from the kubeconfig `file`, with absolute paths. Errors never include field values. */
export function readKubeconfig(file: string, context?: string): KubeContext {
  const parseValue = <S extends v.GenericSchema>(schema: S, value: unknown): v.InferOutput<S> => {
    const result = v.safeParse(schema, value);
    if (result.success) return result.output;
    const field = v.getDotPath(result.issues[0]);
    throw new Error(`${file}: not a valid kubeconfig${field ? `; see the field ${field}` : ''}`);
  };
  const config = parseValue(kubeconfigSchema, readYaml(file));
  const name = context || config['current-context'] || '';
  const contextEntry = config.contexts.find((entry) => entry.name === name)?.context;
  const clusterEntry = contextEntry && config.clusters.find((entry) => entry.name === contextEntry.cluster)?.cluster;
  if (!clusterEntry) {
    const names = config.contexts.map((entry) => entry.name).join(', ');
    throw new Error(`${file}: the context "${name}" has no cluster; set --context to one of: ${names}`);
  }
  const schemas = createEntrySchemas(dirname(resolve(file)));
  const cluster = parseValue(schemas.cluster, clusterEntry);
  // Credentials are sent over plain HTTP only if the kubeconfig sets insecure-skip-tls-verify.
  const isAnonymous = cluster.server.startsWith('http:') && !cluster['insecure-skip-tls-verify'];
  const userEntry = isAnonymous ? undefined : config.users.find((entry) => entry.name === contextEntry.user)?.user;
  return { name, cluster, user: parseValue(schemas.user, userEntry ?? {}) };
}

function readYaml(file: string): unknown {
  const source = readFileSync(file, 'utf8');
  try {
    return load(source, { json: true });
  } catch (error) {
    const line = (error as { mark?: { line: number } }).mark?.line;
    throw new Error(`${file}${line === undefined ? '' : `:${line + 1}`}: not a valid kubeconfig`);
  }
}
