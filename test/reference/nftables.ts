import { getFamily, getNamespaceLabels, matchesSelector } from './kubernetes.ts';

// Translates NetworkPolicies to an nftables ruleset, for differential testing against the kernel.

const listPodAddresses = (pod) => pod.status.podIPs.map(({ ip }) => ip);
const formatAddressMatch = (field, address, operator = '') =>
  `${getFamily(address) === 'ipv6' ? 'ip6' : 'ip'} ${field} ${operator} ${address}`;

function buildPeerMatches(objects, pods, policyNamespace, field, { ipBlock, podSelector, namespaceSelector }) {
  if (ipBlock)
    return [
      [
        formatAddressMatch(field, ipBlock.cidr),
        ...(ipBlock.except ?? []).map((exceptCidr) => formatAddressMatch(field, exceptCidr, '!=')),
      ].join(' '),
    ];
  return pods
    .filter(
      ({ metadata: { namespace, labels } }) =>
        matchesSelector(podSelector, labels) &&
        (namespaceSelector
          ? matchesSelector(namespaceSelector, getNamespaceLabels(objects, namespace))
          : namespace === policyNamespace),
    )
    .flatMap(listPodAddresses)
    .map((address) => formatAddressMatch(field, address));
}

function buildPortMatches(pods, { protocol = 'TCP', port, endPort = port }) {
  const transport = `meta l4proto ${{ TCP: 6, UDP: 17, SCTP: 132 }[protocol]}`;
  if (typeof port !== 'string')
    return [port === undefined ? transport : `${transport} th dport >= ${port} th dport <= ${endPort}`];
  return pods.flatMap((pod) =>
    pod.spec.containers[0].ports
      .filter((declared) => declared.name === port && declared.protocol === protocol)
      .flatMap(({ containerPort }) =>
        listPodAddresses(pod).map(
          (address) => `${formatAddressMatch('daddr', address)} ${transport} th dport ${containerPort}`,
        ),
      ),
  );
}

export function toNftables(objects) {
  const pods = objects.filter(({ kind }) => kind === 'Pod');
  const [chains, jumps] = [[], []];
  for (const pod of pods) {
    for (const [type, subjectField, peerField] of [
      ['Ingress', 'daddr', 'saddr'],
      ['Egress', 'saddr', 'daddr'],
    ]) {
      const isolatingPolicies = objects.filter(
        ({ kind, metadata, spec }) =>
          kind === 'NetworkPolicy' &&
          metadata.namespace === pod.metadata.namespace &&
          matchesSelector(spec.podSelector, pod.metadata.labels) &&
          (spec.policyTypes?.length ? spec.policyTypes.includes(type) : type === 'Ingress' || spec.egress?.length),
      );
      if (isolatingPolicies.length === 0) continue;
      const rules = isolatingPolicies
        .flatMap(({ spec }) => spec[type.toLowerCase()] ?? [])
        .flatMap(({ from, to = from, ports }) => {
          const peers = to?.length
            ? to.flatMap((peer) => buildPeerMatches(objects, pods, pod.metadata.namespace, peerField, peer))
            : [''];
          const services = ports?.length ? ports.flatMap((port) => buildPortMatches(pods, port)) : [''];
          // nft rejects a rule that mixes IPv4 and IPv6 matches.
          return peers
            .flatMap((peer) => services.map((service) => `${peer} ${service} return`))
            .filter((rule) => !(/\bip /.test(rule) && /\bip6 /.test(rule)));
        });
      const name = `${pod.metadata.name}_${type}`;
      chains.push(`chain ${name} {\n${[...rules, 'drop'].join('\n')}\n}`);
      jumps.push(
        ...listPodAddresses(pod).map((address) => `${formatAddressMatch(subjectField, address)} jump ${name}`),
      );
    }
  }
  const forward = ['type filter hook forward priority 0;', 'ct direction reply accept', ...jumps];
  return `flush ruleset\ntable inet wall {\n${chains.join('\n')}\nchain through {\n${forward.join('\n')}\n}\n}\n`;
}
