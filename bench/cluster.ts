import { writeFileSync } from 'node:fs';
import { dump } from 'js-yaml';
import { getTempPath } from './measure.ts';

export interface ClusterSize {
  readonly pods: number;
  readonly apps: number;
  readonly policies: number;
}

/** A connection that the generated policies allow. */
export interface AllowedConnection {
  readonly src: number;
  readonly dst: number;
  readonly protocol: 'TCP' | 'UDP';
  readonly port: number;
}

/** Returns a seeded pseudorandom generator of integers in [0, `bound`). */
export function createRandom(seed: number): (bound: number) => number {
  let state = seed;
  return (bound) => {
    state = (state + 0x9e3779b9) | 0;
    let word = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
    word = Math.imul(word ^ (word >>> 13), 0xc2b2ae35);
    return ((word ^ (word >>> 16)) >>> 0) % bound;
  };
}

export const getPodIpv4 = (pod: number): string => `10.${1 + (pod >>> 16)}.${(pod >>> 8) & 255}.${pod & 255}`;
export const getPodIpv6 = (pod: number): string => `fd00::${(pod >>> 16).toString(16)}:${(pod & 0xffff).toString(16)}`;
const getNamespace = (app: number): string => `team-${Math.floor(app / 20)}`;

/** Valid only if `pod` is less than the number of apps. */
export const getPodName = (pod: number): string => `${getNamespace(pod)}/app-${pod}-${pod}`;

export function buildPod(pod: number, app: number): object {
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: {
      name: `app-${app}-${pod}`,
      namespace: getNamespace(app),
      labels: { app: `app-${app}`, tier: `tier-${app % 3}` },
    },
    spec: { containers: [{ name: 'main', image: 'example/app:1', ports: [{ name: 'http', containerPort: 8080 }] }] },
    status: { phase: 'Running', podIP: getPodIpv4(pod), podIPs: [{ ip: getPodIpv4(pod) }, { ip: getPodIpv6(pod) }] },
  };
}

/**
 * Pod n belongs to app n % apps. Each policy allows three apps to one app on two ports; every fourth has egress rules.
 */
export function generateCluster(
  { pods, apps, policies }: ClusterSize,
  seed = 1,
): { objects: object[]; allowedConnections: AllowedConnection[] } {
  const nextRandom = createRandom(seed);
  const objects = Array.from({ length: pods }, (_, pod) => buildPod(pod, pod % apps));
  const allowedConnections: AllowedConnection[] = [];
  for (let n = 0; n < policies; n++) {
    const dst = n % apps;
    const clients = [nextRandom(apps), nextRandom(apps), nextRandom(apps)];
    const ports = (['TCP', 'UDP'] as const).map((protocol) => ({ protocol, port: 1 + nextRandom(20_000) }));
    const from = clients.map((app) => ({
      namespaceSelector: { matchLabels: { 'kubernetes.io/metadata.name': getNamespace(app) } },
      podSelector: { matchLabels: { app: `app-${app}` } },
    }));
    const egress = [
      { to: [{ namespaceSelector: {} }] },
      { to: [{ ipBlock: { cidr: `203.${nextRandom(256)}.0.0/16` } }], ports: [{ port: 443 }] },
    ];
    const spec = {
      podSelector: { matchLabels: { app: `app-${dst}` } },
      ingress: [{ from, ports }],
      ...(n % 4 === 0 && { egress }),
    };
    objects.push({
      apiVersion: 'networking.k8s.io/v1',
      kind: 'NetworkPolicy',
      metadata: { name: `policy-${n}`, namespace: getNamespace(dst) },
      spec,
    });
    allowedConnections.push(...clients.flatMap((src) => ports.map((port) => ({ src, dst, ...port }))));
  }
  return { objects, allowedConnections };
}

export function writeManifests(name: string, objects: readonly object[]): string {
  writeFileSync(getTempPath(name), objects.map((object) => dump(object, { noRefs: true })).join('---\n'));
  return getTempPath(name);
}
