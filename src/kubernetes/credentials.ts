import { readFileSync } from 'node:fs';
import { ApiError, UNAUTHORIZED } from './api-error.ts';
import { type Credential, runExecPlugin } from './exec-plugin.ts';
import type { KubeContext } from './kubeconfig.ts';

const MIN_BACKOFF_MILLISECONDS = 1000;
const MAX_BACKOFF_MILLISECONDS = 30_000;

/** Provides the credentials that can change at run time. */
export interface CredentialSource {
  getCredential(signal: AbortSignal): Promise<Credential>;
  /** Records the HTTP `status` of a request authenticated with `credential`. */
  recordStatus?(credential: Credential, status: number): void;
}

/** Precedence as in kubectl: a token file overrides a token, and any static credential overrides an exec plugin. */
export function createCredentialSource({ cluster, user }: KubeContext): CredentialSource {
  const { token, tokenFile, username, exec } = user;
  if (tokenFile) return new TokenFile(tokenFile, token);
  if (exec && !(token || username || user['client-certificate'] || user['client-certificate-data']))
    return new PluginCache((signal) => runExecPlugin(exec, cluster, signal));
  return { getCredential: async () => ({ token }) };
}

class TokenFile implements CredentialSource {
  private readonly path: string;
  private token: string | undefined;

  constructor(path: string, token: string | undefined) {
    this.path = path;
    this.token = token;
  }

  /** Falls back to the cached token while the file is missing or empty during rotation. */
  async getCredential(): Promise<Credential> {
    let reason = 'empty file';
    try {
      this.token = readFileSync(this.path, 'utf8').trim() || this.token;
    } catch (error) {
      reason = (error as NodeJS.ErrnoException).code!;
    }
    if (!this.token) throw new ApiError(UNAUTHORIZED, `cannot read the token in ${this.path} (${reason})`);
    return { token: this.token };
  }
}

/** Caches an exec plugin's credential for all requests, until it expires or the server rejects it. */
class PluginCache implements CredentialSource {
  private readonly runPlugin: CredentialSource['getCredential'];
  private latestRun: Promise<Credential> | undefined;
  /** The result of `latestRun`, cleared when the server rejects it. */
  private credential: Credential | undefined;
  private nextRunAt = 0;
  /** Doubles until the server accepts a credential, to limit the load on the identity provider. */
  private backoffMilliseconds = 0;

  constructor(runPlugin: CredentialSource['getCredential']) {
    this.runPlugin = runPlugin;
  }

  getCredential(signal: AbortSignal): Promise<Credential> {
    if (!this.latestRun || Date.now() >= this.nextRunAt) this.latestRun = this.renewCredential(signal);
    return this.latestRun;
  }

  recordStatus(credential: Credential, status: number): void {
    if (credential !== this.credential) return;
    if (status === UNAUTHORIZED) this.scheduleRetry();
    else if (status === 200) this.backoffMilliseconds = 0;
  }

  private async renewCredential(signal: AbortSignal): Promise<Credential> {
    this.nextRunAt = Infinity;
    this.credential = undefined;
    try {
      this.credential = await this.runPlugin(signal);
    } catch (error) {
      this.backoffMilliseconds ||= MIN_BACKOFF_MILLISECONDS;
      if (signal.aborted) this.nextRunAt = 0;
      else this.scheduleRetry();
      throw error;
    }
    const { expiresAt = Infinity } = this.credential;
    // An already expired credential may be due to clock skew, so use it and let the server validate it.
    this.nextRunAt = expiresAt > Date.now() ? expiresAt : Date.now() + MAX_BACKOFF_MILLISECONDS;
    return this.credential;
  }

  private scheduleRetry(): void {
    this.credential = undefined;
    this.nextRunAt = Date.now() + this.backoffMilliseconds;
    this.backoffMilliseconds = Math.min(
      this.backoffMilliseconds * 2 || MIN_BACKOFF_MILLISECONDS,
      MAX_BACKOFF_MILLISECONDS,
    );
  }
}
