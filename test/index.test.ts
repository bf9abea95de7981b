import { mkdirSync } from 'node:fs';
import { expect, test } from 'vitest';
import { check, compile, diff, learn, load, matrix, replay, test as testTable, validate } from '../src/index.ts';
import { createTempPath, runTapwall } from './support/environment.ts';
import { formatFlowLines, LOG } from './support/hubble.ts';

const files = ['examples/shop'];
const shop = compile(await load({ files }));
const emptyDirectory = createTempPath('empty');
mkdirSync(emptyDirectory);

test.each([
  [() => load('examples/shop'), /load: options: must be a mapping/],
  [() => load({ file: files }), /options\.file: unknown field; did you mean "files"/],
  [() => load({ files: 'examples/shop' }), /options\.files: must be a list/],
  [() => load({ files, enablePolicy: 'Always' }), /did you mean "always"/],
  [() => load({}), /no manifests/],
  [() => load({ files: [emptyDirectory] }), /no manifests/],
  [async () => check(shop, 'shop/api', 'shop/db', 5432, { protocol: 'UDP' }), /options\.protocol: unknown field/],
  [async () => check(shop, 'shop/api', 'shop/db'), /port is undefined/],
  [() => replay(shop, 'fixtures/pcaps/shop.pcap', { auditMode: 'no' }), /must be true or false/],
  [() => validate({}), /validate: no manifests/],
  [() => testTable(shop, 'table.tsv', { policyAuditMode: true }), /test: options\.policyAuditMode: unknown field/],
  [() => matrix(shop, { by: 'pods' }), /did you mean "pod"/],
  [() => diff({ files, base: 'examples/shop' }), /diff: options\.base: must be a list/],
  [() => diff({ files }), /no base to compare with/],
  [() => diff({ files, base: [emptyDirectory] }), /contains no \.yaml/],
  [() => learn(shop, 'fixtures/pcaps/shop.pcap', { cilum: true }), /did you mean "cilium"/],
])('the library rejects invalid arguments (case %#)', (call, message) => expect(call()).rejects.toThrow(message));

test('replay does not overwrite a loaded manifest', async () => {
  const path = createTempPath('ns.yaml', '{apiVersion: v1, kind: Namespace, metadata: {name: t}}');
  const tables = compile(await load({ files: [path] }));
  await expect(replay(tables, 'fixtures/pcaps/shop.pcap', { verdicts: path })).rejects.toThrow(/refusing to overwrite/);
});

const SHOP_PCAP = 'fixtures/pcaps/shop.pcap';
const logPath = createTempPath('flows.json', formatFlowLines(LOG));
const tablePath = createTempPath('table.tsv', 'src\tdst\tproto\tport\tverdict\nweb\tdb\tTCP\t5432\tallow\n');
const base = ['examples/shop/pods.yaml'];
const TIMING_KEYS = ['seconds', 'framesPerSecond', 'gigabitsPerSecond', 'lastTransitionTime'];
const removeTimings = (result) =>
  JSON.parse(JSON.stringify(result, (key, value) => (TIMING_KEYS.includes(key) ? undefined : value)));

test.each([
  [['validate'], () => validate({ files })],
  [['test', tablePath, '-n', 'shop'], () => testTable(shop, tablePath, { namespace: 'shop' })],
  [['matrix'], () => matrix(shop)],
  [
    ['matrix', '-n', 'shop', '--workload', 'api', '--to', 'db', '--by', 'pod'],
    () => matrix(shop, { namespace: 'shop', workload: ['api'], to: ['db'], by: 'pod' }),
  ],
  [['diff', SHOP_PCAP, '--base', ...base], () => diff({ files, base, traffic: [SHOP_PCAP] })],
  [
    ['diff', logPath, '--base-enable-policy', 'never', '--in-namespace', 'shop'],
    () => diff({ files, baseEnablePolicy: 'never', inNamespace: ['shop'], traffic: [logPath] }),
  ],
  [['learn', SHOP_PCAP, '--cilium'], () => learn(shop, SHOP_PCAP, { cilium: true })],
  [['learn', logPath], () => learn(shop, logPath)],
  [['replay', SHOP_PCAP, '--coverage'], () => replay(shop, SHOP_PCAP, { coverage: true })],
  [['replay', logPath, '--coverage'], () => replay(shop, logPath, { coverage: true })],
])('the library returns the JSON of $0.0 (case %#)', async (args, call) => {
  const expected = runTapwall([...args, '-f', ...files, '-o', 'json']).json();
  expect(removeTimings(await call())).toEqual(removeTimings(expected));
});

test('onWarning receives the lines that the command writes to stderr', async () => {
  const lines = [];
  const path = createTempPath('truncated.json', `${formatFlowLines(LOG)}{"flow":`);
  await learn(shop, path, { onWarning: (line) => lines.push(line) });
  expect(lines[0]).toMatch(/1 such line was skipped/);
  expect(`${lines.join('\n')}\n`).toBe(runTapwall(['learn', path, '-f', ...files]).stderr);
});
