import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { createEgressPolicy } from '../support/connection.ts';
import { buildDnsQuery, FQDN_RULES } from '../support/dns.ts';
import { createTempPath, runTapwall } from '../support/environment.ts';
import { formatManifests, PODS } from '../support/objects.ts';
import { buildEthernet, buildPcap } from '../support/packets.ts';

test('names from the network are escaped in the flow log', () => {
  const capture = createTempPath('in.pcap', buildPcap([buildEthernet(buildDnsQuery('\x1b[2J\u009b.example.com'))]));
  for (const format of ['text', 'json']) {
    const log = createTempPath('log');
    runTapwall(['replay', capture, '-f', '-', '--flows', log, '--flows-format', format], {
      input: formatManifests([...PODS, createEgressPolicy(FQDN_RULES)]),
    });
    expect(readFileSync(log, 'utf8')).toMatch(/^[ -~]*\[2j[ -~]*\n$/);
  }
});
