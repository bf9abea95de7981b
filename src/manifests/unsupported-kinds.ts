import type { Diagnostic } from './diagnostic.ts';
import { isMapping } from './schemas/schema.ts';

// Third-party objects that affect connectivity but that tapwall does not evaluate.

export const UNSUPPORTED_POLICY = 'foreign-policy';
const SKIPPED_KIND = 'skipped-kind';
const GENERATED_POLICY = 'generated-policy';

/** The API groups in which discovery searches for unsupported policy kinds. */
export const THIRD_PARTY_GROUPS =
  /(^|\.)(projectcalico\.org|antrea\.io|ovn\.org|kubeovn\.io|network\.openshift\.io|networking\.gke\.io|k8s\.aws|cni\.cncf\.io|nsx\.vmware\.com|neuvector\.com)$/;
const THIRD_PARTY_POLICY_KINDS =
  /^(EgressFirewall|SecurityGroupPolicy|SecurityGroup|SecurityPolicy|Nv(Cluster)?SecurityRule)$/;
const MESH_GROUPS = /(^|\.)(istio\.io|linkerd\.io|kuma\.io|consul\.hashicorp\.com|smi-spec\.io)$/;
const MESH_KINDS =
  /^(AuthorizationPolicy|ServerAuthorization|Server|(Mesh)?TrafficPermission|ServiceIntentions|TrafficTarget)$/;

export function isUnsupportedPolicy(group: string, kind: string): boolean {
  // Calico's staged policies are audit-only.
  if (kind.startsWith('Staged')) return false;
  return kind.endsWith('NetworkPolicy') || (THIRD_PARTY_GROUPS.test(group) && THIRD_PARTY_POLICY_KINDS.test(kind));
}

export type KindDiagnostic = Pick<Diagnostic, 'severity' | 'code' | 'message'>;

/** Returns the error or warning for the third-party object `value`, or undefined if it has none. */
export function diagnoseKind(group: string, kind: string, value: Record<string, unknown>): KindDiagnostic | undefined {
  if (isUnsupportedPolicy(group, kind)) {
    const message = `${kind} of ${group} is a network policy that tapwall does not evaluate; to ignore it, pass --skip-kind ${kind}`;
    return { severity: 'error', code: UNSUPPORTED_POLICY, message };
  }
  const buildWarning = (code: string, message: string): KindDiagnostic => ({ severity: 'warning', code, message });
  if (kind.endsWith('NetworkPolicy'))
    return buildWarning('no-effect', `${kind} of ${group} is staged and affects no verdict`);
  if (MESH_GROUPS.test(group) && MESH_KINDS.test(kind))
    return buildWarning(
      'mesh-policy',
      `${kind} of ${group} is enforced by a mesh, which may deny traffic that tapwall allows`,
    );
  const generatedKind = findGeneratedKind([value.objects, value.spec]);
  return generatedKind && /^(template\.openshift\.io|(\w+\.)?kyverno\.io)$/.test(group)
    ? buildWarning(
        GENERATED_POLICY,
        `${kind} of ${group} makes a ${generatedKind}, which is not evaluated until it is in the input itself`,
      )
    : undefined;
}

/** Returns the kind of a network policy in a Template's objects or in a Kyverno generate rule. */
function findGeneratedKind(value: unknown, isGenerated = true, depth = 0): string | undefined {
  if (typeof value !== 'object' || value === null || depth > 5) return undefined;
  if (isGenerated && isMapping(value) && String(value.kind).endsWith('NetworkPolicy')) return String(value.kind);
  return Object.entries(value)
    .map(([key, child]) => findGeneratedKind(child, Array.isArray(value) ? isGenerated : key === 'generate', depth + 1))
    .find(Boolean);
}

/** Downgrades the errors for `kinds`, each given as `Kind` or `Kind.group`, to warnings. */
export function skipKinds(diagnostics: Diagnostic[], kinds: readonly string[] = []): void {
  const skipped = new Set(kinds.map((kind) => kind.toLowerCase()));
  diagnostics.forEach((diagnostic, i) => {
    if (diagnostic.code !== UNSUPPORTED_POLICY) return;
    const [kind = '', , group = ''] = diagnostic.message.split(' ');
    if (![kind, `${kind}.${group}`].some((name) => skipped.has(name.toLowerCase()))) return;
    const message = `${kind} of ${group} is skipped, so the answers may not hold on the cluster`;
    diagnostics[i] = { ...diagnostic, severity: 'warning', code: SKIPPED_KIND, message };
  });
}

/** Returns the distinct messages about omitted policies, which are included in every result. */
export function listOmissions(diagnostics: readonly Diagnostic[]): string[] {
  return [
    ...new Set(
      diagnostics
        .filter(({ code }) => code === SKIPPED_KIND || code === GENERATED_POLICY)
        .map(({ message }) => message),
    ),
  ];
}
