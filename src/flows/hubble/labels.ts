import { CLUSTER_KEY } from '../../policy/inventory/labels.ts';
import type { HubbleEndpoint } from './parser.ts';

// Derives endpoint attributes from the pod name and labels in a Hubble flow.

const NONE: readonly string[] = [];
const RESERVED_IDENTITY_NAMES: Readonly<Record<number, string>> = {
  1: 'host',
  2: 'world',
  3: 'unmanaged',
  4: 'health',
  5: 'init',
  6: 'remote-node',
  7: 'kube-apiserver',
  8: 'ingress',
  9: 'world',
  10: 'world',
};
/** Matches the suffix that a controller appends to a workload's name to generate a pod name. */
export const POD_SUFFIX = /(-[b-df-hj-np-tv-xz2-9]{6,10}|-\d{8,})?-[b-df-hj-np-tv-xz2-9]{5}$|-\d+$/;

export function listReservedLabels({ labels, identity, namespace }: HubbleEndpoint): readonly string[] {
  if (namespace && labels) return NONE;
  if (!labels) return identity && RESERVED_IDENTITY_NAMES[identity] ? [RESERVED_IDENTITY_NAMES[identity]] : NONE;
  return labels.flatMap((label) => /^reserved:(?!unknown)([-\w]+)/.exec(label)?.[1] ?? []);
}

export function parseHubbleLabels(labels: readonly string[] = [], source = ''): Map<string, string> {
  return new Map(
    labels.flatMap((label): [string, string][] => {
      const [, key, value = ''] = label.startsWith(source)
        ? /^([^=]*)(?:=(.*))?$/s.exec(label.slice(source.length))!
        : [];
      return key ? [[key, value]] : [];
    }),
  );
}

export function getClusterName(endpoint: HubbleEndpoint): string | undefined {
  return parseHubbleLabels(endpoint.labels, 'k8s:').get(CLUSTER_KEY) ?? endpoint.cluster_name;
}
