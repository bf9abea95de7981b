import { spawn } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { isatty } from 'node:tty';
import * as v from 'valibot';
import { ApiError, UNAUTHORIZED } from './api-error.ts';
import type { ClusterEntry, UserEntry } from './kubeconfig.ts';

export type ExecEntry = NonNullable<UserEntry['exec']>;

export interface Credential {
  readonly token?: string;
  readonly cert?: string;
  readonly key?: string;
  /** In milliseconds since the epoch. */
  readonly expiresAt?: number;
}

/** Allows time for an interactive browser login. */
const TIMEOUT_MILLISECONDS = 180_000;
const MAX_OUTPUT_CHARACTERS = 1 << 20;
const EXEC_EXTENSION = 'client.authentication.k8s.io/exec';

const execCredentialSchema = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({
    kind: v.literal('ExecCredential'),
    apiVersion: v.string(),
    status: v.object({
      token: v.nullish(v.string(), ''),
      clientCertificateData: v.nullish(v.string(), ''),
      clientKeyData: v.nullish(v.string(), ''),
      expirationTimestamp: v.nullish(v.pipe(v.string(), v.transform(Date.parse), v.number())),
    }),
  }),
);

/** Runs a kubeconfig's credential plugin once, by client-go's ExecCredential protocol. */
export async function runExecPlugin(exec: ExecEntry, cluster: ClusterEntry, signal: AbortSignal): Promise<Credential> {
  const interactive = exec.interactiveMode !== 'Never' && isatty(0) && isatty(2);
  if (exec.interactiveMode === 'Always' && !interactive) throw createPluginError(exec, 'requires a terminal');
  const spec = { interactive, cluster: exec.provideClusterInfo ? buildClusterInfo(cluster) : undefined };
  const env = {
    ...process.env,
    ...Object.fromEntries(exec.env.map(({ name, value = '' }) => [name, value])),
    KUBERNETES_EXEC_INFO: JSON.stringify({ kind: 'ExecCredential', apiVersion: exec.apiVersion, spec }),
  };
  const result = v.safeParse(execCredentialSchema, await readPluginOutput(exec, env, interactive, signal));
  if (!result.success || result.output.apiVersion !== exec.apiVersion)
    throw createPluginError(exec, `did not print an ExecCredential of ${exec.apiVersion}`);
  const { token, clientCertificateData: cert, clientKeyData: key, expirationTimestamp } = result.output.status;
  if (!(token || cert) || !cert !== !key)
    throw createPluginError(exec, 'must return a token, or a certificate with its key');
  return { token, ...(cert && { cert, key }), expiresAt: expirationTimestamp ?? undefined };
}

function buildClusterInfo(cluster: ClusterEntry): object {
  const file = cluster['certificate-authority'];
  return {
    server: cluster.server,
    'tls-server-name': cluster['tls-server-name'],
    'insecure-skip-tls-verify': cluster['insecure-skip-tls-verify'] || undefined,
    'certificate-authority-data': cluster['certificate-authority-data'] ?? (file && readFileSync(file, 'base64')),
    'proxy-url': cluster['proxy-url'],
    config: cluster.extensions.find(({ name }) => name === EXEC_EXTENSION)?.extension ?? null,
  };
}

function readPluginOutput(
  exec: ExecEntry,
  env: NodeJS.ProcessEnv,
  interactive: boolean,
  signal: AbortSignal,
): Promise<string> {
  return new Promise((resolve, reject) => {
    // The plugin's stderr may contain secrets, so it goes only to an interactive terminal and is never logged.
    const stdioMode = interactive ? 'inherit' : 'ignore';
    const child = spawn(exec.command, exec.args, { env, signal, stdio: [stdioMode, 'pipe', stdioMode] });
    const abortPlugin = (reason: string): void => {
      clearTimeout(timer);
      if (child.pid) child.kill('SIGKILL');
      child.stdout.destroy();
      reject(createPluginError(exec, reason));
    };
    const timer = setTimeout(abortPlugin, TIMEOUT_MILLISECONDS, `timed out after ${TIMEOUT_MILLISECONDS} ms`);
    let output = '';
    child.stdout.setEncoding('utf8').on('data', (chunk: string) => {
      output += chunk;
      if (output.length > MAX_OUTPUT_CHARACTERS) abortPlugin(`printed more than ${MAX_OUTPUT_CHARACTERS} characters`);
    });
    child.on('error', ({ code }: NodeJS.ErrnoException) =>
      abortPlugin(`could not be run (${code})${exec.installHint ? `; ${exec.installHint.trim()}` : ''}`),
    );
    child.on('close', (status, killedBy) => {
      clearTimeout(timer);
      if (status === 0) resolve(output);
      else abortPlugin(`ended with ${killedBy ?? `status ${status}`}; run it manually to see its stderr`);
    });
  });
}

function createPluginError({ command }: ExecEntry, reason: string): ApiError {
  return new ApiError(UNAUTHORIZED, `the credential plugin ${command} ${reason}`);
}
