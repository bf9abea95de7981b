import type { Diagnostic } from '../manifests/diagnostic.ts';
import { getQualifiedName } from '../manifests/schemas/kinds.ts';
import type { Cluster } from './cluster.ts';

/** As in Kubernetes' NetworkPolicyStatus. */
export interface PolicyCondition {
  readonly type: 'Accepted' | 'PartialFailure' | 'Failure';
  readonly status: 'True' | 'False';
  readonly reason: string;
  readonly message: string;
  readonly lastTransitionTime: string;
  readonly observedGeneration: number;
}

export interface PolicyStatus {
  readonly kind: string;
  readonly namespace?: string;
  readonly name: string;
  readonly status: { readonly conditions: readonly PolicyCondition[] };
}

/** Returns a status for each loaded or rejected policy. Conditions unchanged since `previous` keep their timestamp. */
export function buildPolicyStatuses(
  { policies }: Cluster,
  diagnostics: readonly Diagnostic[],
  previous: readonly PolicyStatus[] = [],
): PolicyStatus[] {
  const objects = new Map(
    policies.map(({ id, manifest }) => [id, { generation: manifest!.generation, diagnostics: [] as Diagnostic[] }]),
  );
  for (const diagnostic of diagnostics) {
    if (!diagnostic.object || !/^\w*NetworkPolicy /.test(diagnostic.object)) continue;
    objects
      .getOrInsert(diagnostic.object, { generation: diagnostic.generation, diagnostics: [] })
      .diagnostics.push(diagnostic);
  }
  const previousConditions = new Map(
    previous.map(({ kind, namespace = '', name, status }) => [
      `${kind} ${getQualifiedName({ namespace, name })}`,
      status.conditions,
    ]),
  );
  const now = new Date().toISOString().replace(/\.\d+/, '');
  return [...objects].map(([id, { generation = 1, diagnostics: objectDiagnostics }]) => {
    const [, kind = '', namespace, name = ''] = /^(\w+) (?:([^/]*)\/)?(.*)$/s.exec(id)!;
    const createCondition = (
      type: PolicyCondition['type'],
      status: PolicyCondition['status'],
      reason: string,
      message: string,
    ): PolicyCondition => {
      const lastTransitionTime =
        previousConditions.get(id)?.find((old) => old.type === type && old.status === status)?.lastTransitionTime ??
        now;
      return { type, status, reason, message, lastTransitionTime, observedGeneration: generation };
    };
    const joinMessages = (predicate: (diagnostic: Diagnostic) => boolean): string =>
      objectDiagnostics
        .filter(predicate)
        .map(({ field, message }) => `${field}: ${message}`)
        .join('; ');
    const [errors, unenforceable] = [
      joinMessages(({ severity }) => severity === 'error'),
      joinMessages(({ code }) => code === 'unenforceable'),
    ];
    const conditions = errors
      ? [createCondition('Accepted', 'False', 'Invalid', errors), createCondition('Failure', 'True', 'Invalid', errors)]
      : [
          createCondition('Accepted', 'True', 'Valid', 'the policy is valid'),
          ...(unenforceable ? [createCondition('PartialFailure', 'True', 'FeatureNotSupported', unenforceable)] : []),
        ];
    return { kind, namespace, name, status: { conditions } };
  });
}
