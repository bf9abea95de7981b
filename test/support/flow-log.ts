import { readFileSync } from 'node:fs';
import { createTempPath, parseTsv, runTapwall } from './environment.ts';
import { formatFlowLines } from './hubble.ts';
import { createNetworkPolicy, formatManifests, selectApp } from './objects.ts';

export const writeFlowLog = (flows) => createTempPath('flows.json', formatFlowLines(flows));
export const createManifestArgs = (...objects) => ['-f', createTempPath('m.yaml', formatManifests(objects))];
export const DB_POLICY = createNetworkPolicy('shop/db', {
  podSelector: selectApp('db'),
  ingress: [{ from: [{ podSelector: selectApp('api') }] }],
});

export function replayFlowLog(log, ...args) {
  const verdicts = createTempPath('verdicts.tsv');
  const run = runTapwall(['replay', ...[log].flat(), ...args, '--verdicts', verdicts, '-o', 'json']);
  return { ...run, ...run.json(), reasons: parseTsv(readFileSync(verdicts, 'utf8')).map(({ reason }) => reason) };
}
