import dnsPacket from 'dns-packet';
import { createEgressPolicy, createPortRule } from './connection.ts';
import { CLIENT, compileObjects, createNode, OTHER, PODS, SERVER } from './objects.ts';
import { buildEthernet, buildPcap, buildTcp, buildUdp } from './packets.ts';

export const TUNNEL_NODES = [
  createNode('a', {}, ['192.0.2.1', '2001:db8::1']),
  createNode('b', {}, ['192.0.2.2', '2001:db8::2']),
];
export const deniedPacket = buildTcp(OTHER[4], 40000, SERVER[4], 80);
export const buildTimedPcap = (...pairs) =>
  buildPcap(pairs.map(([seconds, packet]) => ({ frame: buildEthernet(packet), seconds })));

export const compileFqdnPolicy = () =>
  compileObjects([
    ...PODS,
    createEgressPolicy([
      createPortRule(53, { rules: { dns: [{ matchPattern: '*' }] } }, 'UDP'),
      { toFQDNs: [{ matchName: 'db.test' }] },
    ]),
  ]);
export const buildDnsExchange = (count) => {
  const questions = [{ name: 'db.test', type: 'A' }];
  const answers = Array.from({ length: count }, (_, i) => ({ ...questions[0], ttl: 5, data: `203.0.113.${i + 1}` }));
  return [
    buildUdp(CLIENT[4], 999, SERVER[4], 53, dnsPacket.encode({ id: 1, questions })),
    buildUdp(SERVER[4], 53, CLIENT[4], 999, dnsPacket.encode({ id: 1, type: 'response', questions, answers })),
  ];
};
