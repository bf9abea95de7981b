import { readdirSync, readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { Matrix } from '../../../src/analysis/reachability/matrix.ts';
import { getL7Constraint } from '../../../src/analysis/reachability/port-set.ts';
import { compile, load } from '../../../src/index.ts';
import { containsOrdinal, parseAddressRange, toOrdinal } from '../../../src/net/interval.ts';
import { parseAddress } from '../../../src/net/prefix.ts';
import { parseProtocol } from '../../../src/net/protocols.ts';
import { toPortKey } from '../../../src/policy/compiler/tables.ts';
import { CORPUS, hasCorpus, parseTsv } from '../../support/environment.ts';

function containsAddress(name, text) {
  const range = parseAddressRange(name);
  return range !== undefined && containsOrdinal(range, toOrdinal(parseAddress(text)));
}

describe('matrix', () => {
  const cases = hasCorpus ? readdirSync(`${CORPUS}/conformance`).filter((name) => name.includes('-')) : ['(no corpus)'];
  test.skipIf(!hasCorpus).each(cases)('agrees with %s', { tags: 'slow' }, async (name) => {
    const tables = compile(await load({ files: [`${CORPUS}/conformance/${name}/manifests`] }));
    const links = [...new Matrix(tables.cluster, { by: 'pod' }).links()];
    // A host-network pod is listed as its node.
    const getListedName = (peer) => [...(tables.cluster.names.get(peer)?.values() ?? [])].flat()[0]?.name;
    const matchesPeer = (peer, text) =>
      text.includes('/') ? peer.name === getListedName(text) : containsAddress(peer.name, text);
    const mismatches = parseTsv(readFileSync(`${CORPUS}/conformance/${name}/expected.tsv`, 'utf8')).filter(
      ({ src, dst, proto, port, verdict }) => {
        const link = links.find((candidate) => matchesPeer(candidate.src, src) && matchesPeer(candidate.dst, dst));
        return (
          (!!link && getL7Constraint(link.ports, toPortKey(parseProtocol(proto), Number(port))) !== undefined) !==
          (verdict === 'allow')
        );
      },
    );
    expect(mismatches).toEqual([]);
  });
});
