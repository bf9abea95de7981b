import type { Endpoint } from '../../policy/inventory/endpoints.ts';
import { isIdentityLabel } from '../../policy/inventory/labels.ts';

/** Pods that have identical stable labels, and a minimal subset of those labels that selects them. */
export interface PodGroup {
  readonly namespace: string;
  readonly name: string;
  readonly labels: Readonly<Record<string, string>>;
  readonly pods: readonly Endpoint[];
  /** Pods outside the group that `labels` also select. */
  readonly overSelectedPods: readonly Endpoint[];
}

/** Labels that change with a release, a run or a replica. */
const UNSTABLE_LABEL =
  /(^|[-./])(version|revision|hash|uid|chart|build|commit|sha|index|job-name|managed-by|heritage|timestamp)$/i;
const PREFERRED_LABELS = [
  'app.kubernetes.io/name',
  'app',
  'k8s-app',
  'name',
  'app.kubernetes.io/component',
  'component',
  'app.kubernetes.io/instance',
];

function listStableLabels(pods: readonly Endpoint[]): [string, string][] {
  const getRank = ([key]: [string, string]): number =>
    PREFERRED_LABELS.includes(key) ? PREFERRED_LABELS.indexOf(key) : PREFERRED_LABELS.length;
  return [...pods[0]!.labels]
    .filter(
      ([key, value]) =>
        isIdentityLabel(key) && !UNSTABLE_LABEL.test(key) && pods.every(({ labels }) => labels.get(key) === value),
    )
    .sort((a, b) => getRank(a) - getRank(b) || (a[0] < b[0] ? -1 : 1));
}

function groupByKey<T>(items: readonly T[], getKey: (item: T) => string): T[][] {
  return [...Map.groupBy(items, getKey).values()];
}

export function groupPods(endpoints: readonly Endpoint[]): Map<Endpoint, PodGroup> {
  const groups = new Map<Endpoint, PodGroup>();
  for (const namespacePods of groupByKey(
    endpoints.filter(({ kind }) => kind === 'pod'),
    ({ namespace }) => namespace,
  )) {
    const { namespace } = namespacePods[0]!;
    const workloads = groupByKey(namespacePods, ({ workload }) => `${workload.kind} ${workload.name}`);
    const names = new Set<string>();
    for (const equivalentWorkloads of groupByKey(workloads, (pods) => JSON.stringify(listStableLabels(pods)))) {
      const pods = equivalentWorkloads.flat();
      const labels: Record<string, string> = {};
      let overSelectedPods = namespacePods.filter((pod) => !pods.includes(pod));
      for (const [key, value] of listStableLabels(pods)) {
        const remaining = overSelectedPods.filter((pod) => pod.labels.get(key) === value);
        if (remaining.length < overSelectedPods.length || Object.keys(labels).length === 0) labels[key] = value;
        overSelectedPods = remaining;
      }
      const { workload } = pods[0]!;
      // A bare pod's name may end in a hash, so prefer its label value.
      const preferred =
        (workload.kind === 'Pod' && Object.values(labels)[0]) || workload.name.slice(namespace.length + 1);
      const base =
        preferred
          .toLowerCase()
          .replace(/[^a-z\d]+/g, '-')
          .replace(/^-|-$/g, '') || 'pods';
      let name = base;
      for (let suffix = 2; names.has(name); suffix++) name = `${base}-${suffix}`;
      names.add(name);
      const group = { namespace, name, labels, pods, overSelectedPods };
      for (const pod of pods) groups.set(pod, group);
    }
  }
  return groups;
}
