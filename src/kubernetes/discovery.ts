import * as v from 'valibot';
import { ApiError, FORBIDDEN, hasHttpStatus, NOT_FOUND, UNAUTHORIZED } from './api-error.ts';
import type { ApiClient } from './client.ts';

// A gateway can return 404 while the API server is down, and treating that as a missing CRD would remove policies. A
// CRD is therefore absent only if the discovery documents do not list it.

const groupListSchema = v.object({
  kind: v.literal('APIGroupList'),
  groups: v.pipe(
    v.array(v.object({ name: v.string(), versions: v.array(v.object({ groupVersion: v.string() })) })),
    // Every API server has built-in groups.
    v.nonEmpty(),
  ),
});

interface ServedResource {
  readonly group: string;
  readonly apiVersion: string;
  readonly kind: string;
  readonly plural: string;
}

/** Returns the resources, in every version, of the API groups accepted by `matchesGroup`. */
export async function discoverResources(
  client: ApiClient,
  matchesGroup: (group: string) => boolean,
  signal: AbortSignal,
): Promise<ServedResource[]> {
  const fetchJson = <S extends v.GenericSchema>(path: string, schema: S): Promise<v.InferOutput<S>> =>
    client.getJson(path, schema, signal).catch((error) => Promise.reject(prefixError(path, error)));
  const { groups } = await fetchJson('/apis', groupListSchema);
  const served: ServedResource[] = [];
  for (const { name: group, versions } of groups.filter(({ name }) => matchesGroup(name))) {
    for (const { groupVersion: apiVersion } of versions) {
      const { resources } = await fetchJson(
        `/apis/${apiVersion}`,
        v.object({
          kind: v.literal('APIResourceList'),
          groupVersion: v.literal(apiVersion),
          resources: v.array(v.object({ name: v.string(), kind: v.optional(v.string(), '') })),
        }),
      );
      for (const { name, kind } of resources)
        if (!name.includes('/')) served.push({ group, apiVersion, kind, plural: name });
    }
  }
  return served;
}

/** Returns the API versions in which the server serves the resource `plural` of `group`. */
export async function listServedVersions(
  client: ApiClient,
  group: string,
  plural: string,
  signal: AbortSignal,
): Promise<string[]> {
  const served = await discoverResources(client, (name) => name === group, signal);
  return served.filter((resource) => resource.plural === plural).map(({ apiVersion }) => apiVersion);
}

/** Rejects unless discovery confirms that the resource `plural` of `group` is not served. */
export async function confirmAbsent(
  client: ApiClient,
  group: string,
  plural: string,
  signal: AbortSignal,
): Promise<void> {
  // A starting server omits CRDs from discovery, so check readiness both before and after.
  const initialReadiness = await checkReadiness(client, signal);
  const served = await listServedVersions(client, group, plural, signal);
  if (served.length > 0)
    throw new ApiError(NOT_FOUND, `404 Not Found, but discovery lists the resource in ${served.join(', ')}`);
  if ((await checkReadiness(client, signal)) !== initialReadiness)
    throw new ApiError(0, 'the /readyz result changed during discovery');
}

/** Rejects if the server is not ready. Returns 'unknown' if a gateway does not forward /readyz. */
async function checkReadiness(client: ApiClient, signal: AbortSignal): Promise<'ready' | 'unknown'> {
  try {
    return (await client.getText('/readyz', signal)).trim() === 'ok' ? 'ready' : 'unknown';
  } catch (error) {
    if (hasHttpStatus(error, UNAUTHORIZED, FORBIDDEN, NOT_FOUND)) return 'unknown';
    throw prefixError('/readyz', error as ApiError);
  }
}

function prefixError(path: string, { status, message, retryAfterSeconds }: ApiError): ApiError {
  return new ApiError(status, `${path}: ${message}`, retryAfterSeconds);
}
