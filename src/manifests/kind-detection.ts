import { KINDS, type ManifestKind } from './schemas/kinds.ts';
import { findClosestMatch } from './suggest.ts';
import { THIRD_PARTY_GROUPS } from './unsupported-kinds.ts';

/** The classification of an object by its `apiVersion` and `kind`. Unrelated objects have none. */
export type KindDetection =
  | { readonly kind: ManifestKind }
  /** A third-party API group. The object may still be a policy or contain a pod template. */
  | { readonly thirdPartyGroup: string }
  | { readonly field: 'kind' | 'apiVersion'; readonly message: string };

const KIND_NAMES = (Object.keys(KINDS) as ManifestKind[]).filter((name) => KINDS[name].apiVersions.length > 0);
const POLICY_KINDS = KIND_NAMES.filter((name) => KINDS[name].role === 'policy');
const getApiGroup = (apiVersion: string): string => apiVersion.slice(0, Math.max(0, apiVersion.indexOf('/')));
const API_GROUPS = new Set(KIND_NAMES.flatMap((name) => KINDS[name].apiVersions.map(getApiGroup)));

export function detectKind(apiVersion: string | undefined, kind: string): KindDetection | undefined {
  const group = getApiGroup(apiVersion ?? '');
  const resemblesKnownGroup =
    findClosestMatch(group, API_GROUPS, 3) !== undefined ||
    /^(cilium\.|k8s\.io$|net\w*\.k(8s|ubernetes)\.io$)/.test(group);
  if (group.includes('.') && (!resemblesKnownGroup || THIRD_PARTY_GROUPS.test(group))) {
    if (kind.startsWith('Cilium') && POLICY_KINDS.includes(kind as ManifestKind))
      return createVersionError(kind as ManifestKind);
    return { thirdPartyGroup: group };
  }
  if (KIND_NAMES.includes(kind as ManifestKind)) {
    const { role, apiVersions } = KINDS[kind as ManifestKind];
    return role === 'object' || apiVersions.includes(apiVersion ?? '')
      ? { kind: kind as ManifestKind }
      : createVersionError(kind as ManifestKind);
  }
  // A misspelled Pod is an error too: if it were skipped, no policy would apply to its address.
  const suggestion =
    findClosestMatch(kind, POLICY_KINDS, 3) ?? findClosestMatch(kind, KIND_NAMES, kind.length > 7 ? 2 : 1);
  if (suggestion) return { field: 'kind', message: `unknown kind "${kind}"; did you mean "${suggestion}"?` };
  if (
    group === 'policy.networking.k8s.io' ||
    (/network.?pol|^(netpol|c?cnp|b?anp|(cilium)?(clusterwide)?policy)$/i.test(kind) &&
      (kind !== 'Policy' || group !== ''))
  ) {
    return {
      field: 'kind',
      message: `unknown kind "${kind}"; the policy kinds are ${POLICY_KINDS.join(', ')}`,
    };
  }
  return undefined;
}

function createVersionError(kind: ManifestKind): KindDetection {
  const message = `must be ${KINDS[kind].apiVersions.join(' or ')} for a ${kind}`;
  return { field: 'apiVersion', message };
}
