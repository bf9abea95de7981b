import { once } from 'node:events';
import * as http from 'node:http';
import * as https from 'node:https';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import * as v from 'valibot';
import { ApiError, hasHttpStatus, UNAUTHORIZED } from './api-error.ts';
import { type CredentialSource, createCredentialSource } from './credentials.ts';
import type { Credential } from './exec-plugin.ts';
import { type KubeContext, readKubeconfig } from './kubeconfig.ts';
import { createTransport, type Transport } from './transport.ts';

/** Longer than the watch timeout, so that only a dead connection times out. */
const IDLE_TIMEOUT_MILLISECONDS = 45_000;
/** The API server's request timeout is 60 s, so a longer response cannot come from it. */
const REQUEST_TIMEOUT_MILLISECONDS = 65_000;
/** Caps Retry-After, so that one incorrect header cannot block policy updates for days. */
const MAX_RETRY_AFTER_SECONDS = 600;

/** A read-only API server client. It replaces library errors, which may contain credentials, with ApiErrors. */
export class ApiClient {
  /** The cluster's display name in messages. */
  readonly name: string;
  private readonly server: string;
  private readonly transport: Transport;
  private readonly credentials: CredentialSource;
  /** No request is sent before this time. */
  private resumeAtMilliseconds = 0;

  static async open(kubeconfig: string, context?: string): Promise<ApiClient> {
    const kubeContext = readKubeconfig(kubeconfig, context);
    return new ApiClient(kubeContext, await createTransport(kubeContext));
  }

  private constructor(context: KubeContext, transport: Transport) {
    this.name = `cluster ${context.name}`;
    this.server = context.cluster.server.replace(/\/$/, '');
    this.transport = transport;
    this.credentials = createCredentialSource(context);
  }

  /** Resolves when the response headers arrive with status 200, and rejects for any other status. */
  async openStream(path: string, signal: AbortSignal): Promise<http.IncomingMessage> {
    try {
      return await this.attemptRequest(path, signal);
    } catch (error) {
      // Retry once after a 401: the token may have been rotated, or the exec plugin may issue a new one.
      if (!hasHttpStatus(error, UNAUTHORIZED)) throw error;
      return this.attemptRequest(path, signal);
    }
  }

  async getText(path: string, signal: AbortSignal): Promise<string> {
    return text(await this.openStream(path, signal)).catch(() =>
      Promise.reject(new ApiError(0, 'truncated response body')),
    );
  }

  async getJson<S extends v.GenericSchema>(path: string, schema: S, signal: AbortSignal): Promise<v.InferOutput<S>> {
    return parseResponse(schema, await this.getText(path, signal));
  }

  /** Returns the error for `status`. If `retryAfterSeconds` is set, also delays all subsequent requests. */
  handleErrorStatus(status: number, retryAfterSeconds?: number): ApiError {
    const message = `${status} ${http.STATUS_CODES[status] ?? 'Error'}`;
    if (retryAfterSeconds === undefined) return new ApiError(status, message);
    const seconds = Math.min(retryAfterSeconds, MAX_RETRY_AFTER_SECONDS);
    this.resumeAtMilliseconds = Math.max(this.resumeAtMilliseconds, performance.now() + seconds * 1000);
    return new ApiError(status, `${message} (retry after ${seconds} s)`, seconds);
  }

  private async attemptRequest(path: string, signal: AbortSignal): Promise<http.IncomingMessage> {
    let credential: Credential;
    let options: https.RequestOptions;
    // Loop because a Retry-After can arrive while the plugin runs, and a credential can expire during the delay.
    do {
      await sleep(Math.max(0, this.resumeAtMilliseconds - performance.now()), undefined, { signal });
      try {
        credential = await this.credentials.getCredential(signal);
        options = await this.transport(credential);
      } catch (error) {
        if (error instanceof ApiError) throw error;
        throw new ApiError(UNAUTHORIZED, "the kubeconfig's certificates or credentials could not be loaded");
      }
    } while (performance.now() < this.resumeAtMilliseconds);
    const response = await sendRequest(new URL(this.server + path), { ...options, signal });
    this.credentials.recordStatus?.(credential, response.statusCode!);
    if (response.statusCode === 200) return response;
    response.destroy();
    throw this.handleErrorStatus(response.statusCode!, parseRetryAfter(response.headers));
  }
}

/** Validates `body` against `schema`, because a gateway can return a login page with status 200. */
export function parseResponse<S extends v.GenericSchema>(schema: S, body: string): v.InferOutput<S> {
  const result = v.safeParse(v.pipe(v.string(), v.parseJson(), schema), body);
  if (!result.success) throw new ApiError(0, 'the response body is not a valid Kubernetes API response');
  return result.output;
}

async function sendRequest(url: URL, options: https.RequestOptions): Promise<http.IncomingMessage> {
  let request: http.ClientRequest;
  try {
    request = (url.protocol === 'http:' ? http : https).get(url, { ...options, timeout: IDLE_TIMEOUT_MILLISECONDS });
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw new ApiError(UNAUTHORIZED, `the kubeconfig's certificates or credentials are malformed (${code})`);
  }
  const abortRequest = (): void => void request.destroy(new Error('request timeout'));
  const timer = setTimeout(abortRequest, REQUEST_TIMEOUT_MILLISECONDS).unref();
  request
    .on('timeout', abortRequest)
    .on('error', () => {})
    .on('close', () => clearTimeout(timer));
  const [response] = await once(request, 'response').catch(({ code = 'no response' }) => {
    throw new ApiError(0, `cannot reach ${url.host} (${code})`);
  });
  return response;
}

/** Returns Retry-After in seconds. A date is compared with the Date header, to tolerate clock skew. */
function parseRetryAfter({ 'retry-after': value = '', date = '' }: http.IncomingHttpHeaders): number | undefined {
  if (/^\d+$/.test(value)) return Number(value);
  // HTTP dates are in GMT, but the asctime format omits the time zone.
  const time = Date.parse(value.endsWith('GMT') ? value : `${value} GMT`);
  return Number.isNaN(time) ? undefined : Math.max(0, Math.ceil((time - (Date.parse(date) || Date.now())) / 1000));
}
