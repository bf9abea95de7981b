import { ALLOWED, getReasonName, NO_ENDPOINT, REASON_MASK, SERVICE_TRANSLATION } from '../../packet/reasons.ts';
import type { Cluster } from '../../policy/cluster.ts';
import { createDnsVisibilityPolicy } from '../../policy/rules/builtin.ts';
import { openTraffic, replayTraffic } from '../../replay/replay.ts';
import { AllowRuleCollector } from './allow-rules.ts';
import { isAmbiguousPath } from './l7-rules.ts';
import { generateCiliumPolicy, generateNetworkPolicy } from './policy-generator.ts';

export interface LearnOptions {
  /** Generates CiliumNetworkPolicies instead of NetworkPolicies. */
  readonly cilium?: boolean;
  readonly decap?: boolean;
  readonly signal?: AbortSignal;
  /** Receives a line for each connection that was omitted and each rule that was widened, with the reason. */
  readonly onWarning?: (line: string) => void;
}

export interface LearnResult {
  readonly apiVersion: 'v1';
  readonly kind: 'List';
  readonly items: readonly object[];
}

function removePolicies(cluster: Cluster): Cluster {
  return { ...cluster, mode: 'default', activePolicies: [createDnsVisibilityPolicy()] };
}

/** Generates least-privilege policies for the traffic in `paths`. Ignores the existing policies of `cluster`. */
export async function learnPolicies(
  cluster: Cluster,
  paths: readonly string[],
  { cilium, decap, signal, onWarning }: LearnOptions = {},
): Promise<LearnResult> {
  const traffic = await openTraffic(paths);
  const { result, compiled, selected } = await replayTraffic(
    traffic,
    { cluster, transform: removePolicies },
    { decap, signal },
    { selectVerdict: (verdict) => (verdict & (REASON_MASK | NO_ENDPOINT)) === ALLOWED },
  ).finally(() => traffic.close());
  signal?.throwIfAborted();
  const { byGroup, notes } = new AllowRuleCollector(
    compiled,
    selected,
    cilium ? 'cilium' : 'networkpolicy',
    result.endTime,
  );
  const generatePolicy = cilium ? generateCiliumPolicy : generateNetworkPolicy;
  const sorted = [...byGroup].sort(([a], [b]) => (`${a.namespace}/${a.name}` < `${b.namespace}/${b.name}` ? -1 : 1));
  const unmatchedNotes =
    result.unmatched > 0 ? [`${result.unmatched} of ${result.frames} frames matched no endpoint in the manifests`] : [];
  const unevaluatedNotes = Object.entries(result.unjudged)
    .filter(([reason]) => reason !== getReasonName(SERVICE_TRANSLATION))
    .map(([reason, count]) => `${count} of ${result.frames} frames could not be evaluated: ${reason}`);
  const pathNotes = new Set(
    sorted.flatMap(([{ namespace, name }, rules]) =>
      rules.flatMap(({ request }) =>
        cilium && request?.method && isAmbiguousPath(request.path!)
          ? `${namespace}/${name}: ${request.method} ${JSON.stringify(request.path)} stays denied, because only a rule with no path can allow it`
          : [],
      ),
    ),
  );
  for (const note of [...result.warnings, ...unmatchedNotes, ...unevaluatedNotes, ...notes, ...pathNotes])
    onWarning?.(`note: ${note}`);
  if (sorted.length === 0)
    throw new Error(
      'nothing to learn: no connection with a reply has a pod as source or destination; specify the pods with -f',
    );
  return { apiVersion: 'v1', kind: 'List', items: sorted.map(([group, rules]) => generatePolicy(group, rules)) };
}
