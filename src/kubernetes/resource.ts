import { createInterface } from 'node:readline';
import * as v from 'valibot';
import { KINDS, type ManifestKind } from '../manifests/schemas/kinds.ts';
import { ApiError, GONE, hasHttpStatus, NOT_FOUND } from './api-error.ts';
import { type ApiClient, parseResponse } from './client.ts';
import { confirmAbsent, listServedVersions } from './discovery.ts';

export interface RawObject extends Record<string, unknown> {
  readonly metadata: {
    readonly name: string;
    readonly namespace?: string;
    readonly uid?: string;
  } & Record<string, unknown>;
}

const PAGE_SIZE = 500;
const WATCH_TIMEOUT_SECONDS = 30;
/** A watch that stays open this long is considered healthy: a gateway with no backend closes it immediately. */
const HEALTHY_AFTER_MILLISECONDS = 1000;
const BUILT_IN_GROUPS = ['v1', 'discovery.k8s.io', 'networking.k8s.io'];

export interface ResourceType {
  readonly kind: string;
  readonly plural: string;
  /** In order of preference. */
  readonly apiVersions: readonly string[];
}

export function getResourceType(kind: ManifestKind): ResourceType {
  return { kind, plural: `${kind.toLowerCase().replace(/y$/, 'ie')}s`, apiVersions: KINDS[kind].apiVersions };
}

function createResponseSchemas(kind: string) {
  const versionSchema = v.pipe(v.string(), v.nonEmpty());
  const metadataSchema = v.looseObject({ name: v.string(), resourceVersion: versionSchema });
  return {
    page: v.object({
      kind: v.literal(`${kind}List`),
      metadata: v.object({ resourceVersion: versionSchema, continue: v.nullish(v.string()) }),
      items: v.nullable(v.array(v.looseObject({ metadata: v.looseObject({ name: v.string() }) }))),
    }),
    event: v.variant('type', [
      v.object({
        type: v.picklist(['ADDED', 'MODIFIED', 'DELETED']),
        object: v.looseObject({ kind: v.literal(kind), metadata: metadataSchema }),
      }),
      v.object({
        type: v.literal('BOOKMARK'),
        object: v.object({ metadata: v.object({ resourceVersion: versionSchema }) }),
      }),
      v.object({
        type: v.literal('ERROR'),
        object: v.object({
          code: v.number(),
          details: v.nullish(v.object({ retryAfterSeconds: v.optional(v.number()) })),
        }),
      }),
    ]),
  };
}

type ResponseSchemas = ReturnType<typeof createResponseSchemas>;
type Page = v.InferOutput<ResponseSchemas['page']>;

/** Lists and watches the objects of one kind on an API server. */
export class ResourceClient {
  readonly kind: string;
  readonly plural: string;
  private readonly apiVersions: readonly string[];
  /** The version from which a watch resumes; undefined before the first list and while the CRD is absent. */
  resourceVersion: string | undefined;
  isAbsent = false;
  /** When a list or watch event last confirmed that the cache is current. An open connection alone does not. */
  confirmedAt = 0;
  private apiVersion = '';
  private readonly client: ApiClient;
  private readonly schemas: ResponseSchemas;

  constructor(client: ApiClient, { kind, plural, apiVersions }: ResourceType) {
    this.client = client;
    this.kind = kind;
    this.plural = plural;
    this.apiVersions = apiVersions;
    this.schemas = createResponseSchemas(kind);
  }

  /** Returns all objects, or an empty array if the CRD is not installed. */
  async list(signal: AbortSignal): Promise<RawObject[]> {
    const objects = await this.listIfServed(signal);
    this.isAbsent = !objects;
    this.confirmedAt = Date.now();
    return objects ?? [];
  }

  /** Calls `onChange` for each change until the server closes the watch, and `onHealthy` on each sign of liveness. */
  async watch(
    signal: AbortSignal,
    onHealthy: () => void,
    onChange: (object: RawObject, isDeleted: boolean) => void,
  ): Promise<void> {
    const query = {
      watch: 'true',
      allowWatchBookmarks: 'true',
      resourceVersion: this.resourceVersion!,
      timeoutSeconds: String(WATCH_TIMEOUT_SECONDS),
    };
    const response = await this.client.openStream(this.buildPath(query), signal);
    const openedAt = Date.now();
    const healthTimer = setTimeout(onHealthy, HEALTHY_AFTER_MILLISECONDS);
    let hasEvents = false;
    try {
      for await (const line of createInterface({ input: response })) {
        const { type, object } = parseResponse(this.schemas.event, line);
        if (type === 'ERROR') throw this.client.handleErrorStatus(object.code, object.details?.retryAfterSeconds);
        this.resourceVersion = object.metadata.resourceVersion;
        this.confirmedAt = Date.now();
        hasEvents = true;
        onHealthy();
        if (type !== 'BOOKMARK') onChange(this.normalizeObject(object), type === 'DELETED');
      }
    } catch (error) {
      throw response.errored ? new ApiError(0, 'the watch connection was reset or timed out') : error;
    } finally {
      clearTimeout(healthTimer);
      response.destroy();
    }
    if (hasEvents) return;
    if (Date.now() - openedAt < (WATCH_TIMEOUT_SECONDS * 1000) / 2) throw new ApiError(GONE, 'the watch ended early');
    // A watch without events could be a gateway with no backend, so probe the server with a one-item list.
    await this.getPage({ limit: '1' }, signal);
    this.confirmedAt = Date.now();
  }

  private async listIfServed(signal: AbortSignal): Promise<RawObject[] | undefined> {
    const { apiVersions } = this;
    const group = apiVersions[0]!.split('/')[0]!;
    if (this.isAbsent && (await listServedVersions(this.client, group, this.plural, signal)).length === 0)
      return undefined;
    for (const apiVersion of apiVersions) {
      this.apiVersion = apiVersion;
      try {
        return await this.listPages(signal);
      } catch (error) {
        if (!hasHttpStatus(error, NOT_FOUND) || BUILT_IN_GROUPS.includes(group)) throw error;
      }
    }
    await confirmAbsent(this.client, group, this.plural, signal);
    this.resourceVersion = undefined;
    return undefined;
  }

  private async listPages(signal: AbortSignal): Promise<RawObject[]> {
    const objects: RawObject[] = [];
    for (let token: string | undefined = ''; token !== undefined;) {
      const query: Record<string, string> = { limit: String(PAGE_SIZE), ...(token && { continue: token }) };
      // The continue token has expired. Its pages cannot be mixed with newer ones, so restart with an unpaginated list.
      const page: Page = await this.getPage(query, signal).catch((error) => {
        if (!hasHttpStatus(error, GONE) || !token) throw error;
        objects.length = 0;
        return this.getPage({}, signal);
      });
      for (const object of page.items ?? []) objects.push(this.normalizeObject(object));
      token = page.metadata.continue || undefined;
      if (token === undefined) this.resourceVersion = page.metadata.resourceVersion;
    }
    return objects;
  }

  private getPage(query: Record<string, string>, signal: AbortSignal): Promise<Page> {
    return this.client.getJson(this.buildPath(query), this.schemas.page, signal);
  }

  private normalizeObject(object: RawObject): RawObject {
    return {
      ...object,
      apiVersion: this.apiVersion,
      kind: this.kind,
      metadata: { ...object.metadata, managedFields: undefined },
    };
  }

  private buildPath(query: Record<string, string>): string {
    return `/${this.apiVersion === 'v1' ? 'api' : 'apis'}/${this.apiVersion}/${this.plural}?${new URLSearchParams(query)}`;
  }
}
