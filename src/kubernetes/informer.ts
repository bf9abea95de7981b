import { setMaxListeners } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import { type Diagnostic, getSourceLocation, type Origin } from '../manifests/diagnostic.ts';
import { readObjects } from '../manifests/objects.ts';
import { KINDS, type Manifest, type ManifestKind } from '../manifests/schemas/kinds.ts';
import { isUnsupportedPolicy, THIRD_PARTY_GROUPS, UNSUPPORTED_POLICY } from '../manifests/unsupported-kinds.ts';
import { attachExcerpts } from '../manifests/yaml/lines.ts';
import { ApiError, FORBIDDEN, hasHttpStatus, NOT_FOUND } from './api-error.ts';
import { ApiClient } from './client.ts';
import { discoverResources } from './discovery.ts';
import { buildFailClosedObject } from './fail-closed.ts';
import { type ReflectorListener, runReflector } from './reflector.ts';
import { getResourceType, type RawObject, ResourceClient } from './resource.ts';

const WATCHED_KINDS: readonly ManifestKind[] = [
  'Namespace',
  'Node',
  'Pod',
  'Service',
  'EndpointSlice',
  ...(Object.keys(KINDS) as ManifestKind[]).filter((kind) => KINDS[kind].role === 'policy'),
];
/** The initial list is retried after a Retry-After of up to MAX_SYNC_WAIT_SECONDS; a longer one is an error. */
const SYNC_ATTEMPTS = 4;
const MAX_SYNC_WAIT_SECONDS = 5;
/** A healthy server updates each resource's `confirmedAt` at least once per 30-second watch. */
const MAX_UNCONFIRMED_MILLISECONDS = 40_000;

interface CacheEntry {
  readonly uid?: string;
  readonly manifest?: Manifest;
  /** True if `manifest` is a valid version of the object, not a fail-closed fallback. */
  readonly isValid: boolean;
  readonly diagnostics: readonly Diagnostic[];
}

export interface InformerSnapshot {
  readonly manifests: readonly Manifest[];
  readonly diagnostics: readonly Diagnostic[];
}

export interface ApiServerStatus {
  readonly name: string;
  readonly isConnected: boolean;
  /** The time since the cache was last confirmed current; 0 while connected. */
  readonly ageSeconds: number;
  readonly error?: string;
}

/** A list-and-watch cache of the API server objects that affect verdicts. */
export class Informer {
  private readonly client: ApiClient;
  private readonly origin: Origin;
  private readonly stores: Map<ResourceClient, Map<string, CacheEntry>>;
  /** Resources that are cached only if the cluster serves them and RBAC permits listing them. */
  private readonly optionalResources: ResourceClient[] = [];
  private listWarnings: Diagnostic[] = [];
  private readonly watchErrors = new Map<ResourceClient, string>();
  private readonly stopController = new AbortController();

  static async open(kubeconfig: string, context?: string): Promise<Informer> {
    return new Informer(await ApiClient.open(kubeconfig, context));
  }

  private constructor(client: ApiClient) {
    this.client = client;
    // Each resource's open request adds an abort listener.
    setMaxListeners(0, this.stopController.signal);
    this.origin = { file: client.name, getLine: () => 0, isLive: true };
    this.stores = new Map(WATCHED_KINDS.map((kind) => [new ResourceClient(client, getResourceType(kind)), new Map()]));
  }

  /** Lists all resources and returns the raw objects. Rejects with the HTTP `status`, or 0, if any list fails. */
  async sync(): Promise<RawObject[]> {
    const controller = new AbortController();
    setMaxListeners(0, controller.signal);
    for (const resource of this.optionalResources.splice(0)) this.stores.delete(resource);
    const lists = [...this.stores.keys()].map((resource) => this.syncResource(resource, controller.signal));
    try {
      return [...(await Promise.all(lists)).flat(), ...(await this.syncOptionalResources(controller.signal))];
    } finally {
      controller.abort();
      await Promise.allSettled(lists);
    }
  }

  /** Watches all resources to keep the cache current, from a completed `sync` until `stop`. */
  startWatching(onChange: () => void, log: (message: string) => void): void {
    for (const resource of this.stores.keys()) {
      const listener: ReflectorListener = {
        onList: (objects) => this.replaceObjects(resource, objects) && onChange(),
        onEvent: (object, isDeleted) => this.applyEvent(resource, object, isDeleted) && onChange(),
        onStatus: (message) => this.setWatchError(resource, message, log),
      };
      void runReflector(resource, listener, this.stopController.signal);
    }
  }

  stop(): void {
    this.stopController.abort();
  }

  getSnapshot(): InformerSnapshot {
    const entries = [...this.stores.values()].flatMap((store) => [...store.values()]);
    return {
      manifests: entries.flatMap(({ manifest }) => manifest ?? []),
      diagnostics: [...this.listWarnings, ...entries.flatMap(({ diagnostics }) => diagnostics)],
    };
  }

  getStatus(): ApiServerStatus {
    const now = Date.now();
    const stale = [...this.stores.keys()].filter(
      (resource) => this.watchErrors.has(resource) || now - resource.confirmedAt > MAX_UNCONFIRMED_MILLISECONDS,
    );
    const [error = stale[0] && `no recent response for ${stale[0].plural}`] = this.watchErrors.values();
    const confirmedAt = Math.min(now, ...stale.map((resource) => resource.confirmedAt));
    return { name: this.client.name, isConnected: !error, ageSeconds: (now - confirmedAt) / 1000, error };
  }

  private async syncOptionalResources(signal: AbortSignal): Promise<RawObject[]> {
    const isUnavailable = (error: unknown): boolean => hasHttpStatus(error, FORBIDDEN, NOT_FOUND);
    const served = await discoverResources(
      this.client,
      (group) => group === 'cilium.io' || THIRD_PARTY_GROUPS.test(group),
      signal,
    ).catch((error) =>
      isUnavailable(error) ? [] : Promise.reject(new ApiError(error.status, `${this.client.name}: ${error.message}`)),
    );
    const relevant = served.filter(({ group, kind }) =>
      group === 'cilium.io' ? kind === 'CiliumNode' : isUnsupportedPolicy(group, kind),
    );
    const objects: RawObject[][] = [];
    this.listWarnings = [];
    for (const { group, kind, plural, apiVersion } of new Map(
      relevant.map((resource) => [resource.group + resource.kind, resource]),
    ).values()) {
      const resource = new ResourceClient(this.client, { kind, plural, apiVersions: [apiVersion] });
      this.optionalResources.push(resource);
      this.stores.set(resource, new Map());
      try {
        objects.push(await this.syncResource(resource, signal));
      } catch (error) {
        if (!isUnavailable(error)) throw error;
        this.stores.delete(resource);
        const message = `the role may not list ${plural}.${group}, so policies of that kind are not detected`;
        if (kind !== 'CiliumNode')
          this.listWarnings.push({
            severity: 'warning',
            code: 'unlisted-kind',
            ...getSourceLocation(this.origin),
            message,
          });
      }
    }
    return objects.flat();
  }

  private async syncResource(resource: ResourceClient, signal: AbortSignal): Promise<RawObject[]> {
    for (let attempt = 1; ; attempt++) {
      try {
        const objects = await resource.list(signal);
        this.replaceObjects(resource, objects);
        return objects;
      } catch (error) {
        const { message, status, retryAfterSeconds = Infinity } = error as ApiError;
        if (attempt < SYNC_ATTEMPTS && retryAfterSeconds <= MAX_SYNC_WAIT_SECONDS) continue;
        const hint = status === FORBIDDEN ? '; examples/rbac.yaml defines the required role' : '';
        throw new ApiError(status, `${this.client.name}: cannot list ${resource.plural}: ${message}${hint}`);
      }
    }
  }

  private setWatchError(resource: ResourceClient, message: string | undefined, log: (message: string) => void): void {
    if (message) {
      if (this.watchErrors.size === 0) log(`${this.client.name}: ${message}; the last policy remains active`);
      this.watchErrors.set(resource, message);
    } else if (this.watchErrors.delete(resource) && this.watchErrors.size === 0)
      log(`${this.client.name}: reconnected`);
  }

  /** Replaces the cached objects of `resource` with `objects`. Returns true if the cache changed. */
  private replaceObjects(resource: ResourceClient, objects: RawObject[]): boolean {
    const store = this.stores.get(resource)!;
    const present = new Set(objects.map(getCacheKey));
    const removed = [...store.keys()].filter((key) => !present.has(key) && store.delete(key));
    return objects.filter((object) => this.applyEvent(resource, object, false)).length + removed.length > 0;
  }

  /** Returns true if the parsed object or its diagnostics changed, which most pod status updates do not cause. */
  private applyEvent(resource: ResourceClient, object: RawObject, isDeleted: boolean): boolean {
    const store = this.stores.get(resource)!;
    if (isDeleted) return store.delete(getCacheKey(object));
    const cached = store.get(getCacheKey(object));
    // readObjects mutates its input, so pass a copy. The JSON round trip also removes undefined fields.
    const parseObject = (value: object, diagnostics: Diagnostic[] = []): Manifest | undefined => {
      const json = JSON.stringify(value);
      const origin = String(object.kind).endsWith('Policy') ? attachExcerpts(this.origin, json) : this.origin;
      return readObjects({ value: JSON.parse(json), origin }, 'default', diagnostics)[0];
    };
    const diagnostics: Diagnostic[] = [];
    const { uid } = object.metadata;
    const valid = parseObject({ ...object, metadata: { ...object.metadata, resourceVersion: undefined } }, diagnostics);
    const isUnsupported = diagnostics.some(({ code }) => code === UNSUPPORTED_POLICY);
    const lastValid =
      cached?.isValid && cached.uid === uid && KINDS[cached.manifest!.kind].role === 'policy'
        ? cached.manifest
        : undefined;
    const manifest =
      valid ??
      lastValid ??
      (isUnsupported ? undefined : parseObject(buildFailClosedObject(object, (candidate) => !!parseObject(candidate))));
    if (cached && isDeepStrictEqual([cached.manifest?.body, cached.diagnostics], [manifest?.body, diagnostics]))
      return false;
    store.set(getCacheKey(object), { uid, manifest, isValid: !!(valid ?? lastValid), diagnostics });
    return true;
  }
}

function getCacheKey({ metadata }: RawObject): string {
  return `${metadata.namespace}/${metadata.name}`;
}
