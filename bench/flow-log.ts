import { appendFileSync, writeFileSync } from 'node:fs';
import { createRandom, generateCluster, getPodIpv4, writeManifests } from './cluster.ts';
import { getTempPath, measureMedians, printComparison, printHeading, TAPWALL_COMMAND, timeCommand } from './measure.ts';
import { DEFAULT_CLUSTER_SIZE } from './replay.ts';

const FLOW_COUNT = 200_000;

/** Replays flows between the generated cluster's pods, with as many fields as real Cilium flows have. */
export async function benchFlowLog(): Promise<void> {
  printHeading('Hubble logs');
  const { objects, allowedConnections } = generateCluster(DEFAULT_CLUSTER_SIZE);
  const manifests = writeManifests('policies.yaml', objects.slice(DEFAULT_CLUSTER_SIZE.pods));
  const nextRandom = createRandom(3);
  const buildEndpoint = (app: number): object => {
    const namespace = `team-${Math.floor(app / 20)}`;
    const labels = [
      `app=app-${app}`,
      `io.cilium.k8s.namespace.labels.kubernetes.io/metadata.name=${namespace}`,
      'io.cilium.k8s.policy.cluster=default',
      'io.cilium.k8s.policy.serviceaccount=default',
      `io.kubernetes.pod.namespace=${namespace}`,
    ].map((label) => `k8s:${label}`);
    const workloads = [{ name: `app-${app}`, kind: 'Deployment' }];
    return { ID: app + 1, identity: 1000 + app, namespace, labels, pod_name: `app-${app}-7d9f8c6b5-x2k4p`, workloads };
  };
  const formatFlowLine = (index: number): string => {
    const { src, dst, protocol, port } = allowedConnections[nextRandom(allowedConnections.length)]!;
    const time = new Date(1.8e12 + index).toISOString();
    const flow = {
      time,
      uuid: crypto.randomUUID(),
      verdict: 'FORWARDED',
      ethernet: { source: '02:00:00:00:00:01', destination: '02:00:00:00:00:02' },
      IP: { source: getPodIpv4(src), destination: getPodIpv4(dst), ipVersion: 'IPv4' },
      l4: {
        [protocol]: { source_port: 32768 + nextRandom(28000), destination_port: nextRandom(10) === 0 ? 22 : port },
      },
      source: buildEndpoint(src),
      destination: buildEndpoint(dst),
      Type: 'L3_L4',
      node_name: 'n1',
      node_labels: ['kubernetes.io/arch=amd64', 'kubernetes.io/hostname=n1', 'kubernetes.io/os=linux'],
      event_type: { type: 4 },
      traffic_direction: 'INGRESS',
      trace_observation_point: 'TO_ENDPOINT',
      is_reply: false,
      Summary: protocol,
    };
    return `${JSON.stringify({ flow, node_name: 'n1', time })}\n`;
  };
  const log = getTempPath('flows.json');
  writeFileSync(log, '');
  for (let writtenCount = 0; writtenCount < FLOW_COUNT; writtenCount += 1000)
    appendFileSync(log, Array.from({ length: 1000 }, (_, i) => formatFlowLine(writtenCount + i)).join(''));
  const seconds = await measureMedians({
    tapwall: () => timeCommand(...TAPWALL_COMMAND, 'replay', log, '-f', manifests),
    jq: () => timeCommand('jq', '-c', '.flow.verdict', log),
  });
  printComparison(
    '`replay`, 1,000 policies, with start-up',
    'kflows/s',
    FLOW_COUNT / 1e3 / seconds.tapwall,
    '`jq -c .flow.verdict`',
    FLOW_COUNT / 1e3 / seconds.jq,
    { atLeast: 2 },
  );
}
