import { expect, test } from 'vitest';
import { check, compile, load } from '../../../src/index.ts';
import { createTempPath, runTapwall } from '../../support/environment.ts';
import { createNetworkPolicy, formatManifests, selectApp } from '../../support/objects.ts';

const ROWS = [
  ['name', 'addresses', 'labels'],
  ['office', '10.1.0.0/16 fd01::/48', 'app=desk'],
  ['printers', '10.1.9.0/24', 'app=printer'],
  ['admin', '10.1.9.7', 'app=desk role=admin'],
  ['default/db', '10.2.0.5/24 fd02::5', 'app=db'],
];
const TSV = ROWS.map((row) => row.join('\t')).join('\n');
const formatIngressPolicy = (...from) =>
  formatManifests([createNetworkPolicy('default/db', { podSelector: selectApp('db'), ingress: [{ from }] })]);
const DESK_POLICY = formatIngressPolicy({ podSelector: selectApp('desk') });
const compileHosts = async (table, text = DESK_POLICY) =>
  compile(await load({ hosts: [createTempPath('hosts', table)], text }));

test.each([
  ['tabs', TSV],
  ['commas, a title and CRLF line endings', `\ufeffOur machines\r\n${ROWS.map((row) => row.join(',')).join('\r\n')}`],
  ['a Markdown fence around it', `\`\`\`tsv\n${TSV}\n\`\`\`\n`],
  ['spaces', ROWS.map((row) => row.join('   ')).join('\n')],
  ['commas inside cells too', ROWS.map((row) => row.join(' ').replaceAll(' ', ',')).join('\n')],
])('a hosts table with %s resolves addresses by longest-prefix match', async (_, table) => {
  const tables = await compileHosts(table);
  const sources = ['10.1.3.3', '10.1.9.1', '10.1.9.7', 'fd01::9', '10.2.0.6', 'office', 'printers'];
  expect(sources.map((src) => check(tables, src, 'db', 80).verdict).join(' ')).toBe(
    'allow deny allow allow deny allow deny',
  );
});

test("a policy CIDR inside a host's subnet resolves to that host, and a query for the host covers both ranges", async () => {
  const denyEgress = createNetworkPolicy('default/printers', {
    podSelector: selectApp('printer'),
    policyTypes: ['Egress'],
  });
  const blocks = ['10.1.4.0/24', '10.1.9.128/25'].map((cidr) => ({ ipBlock: { cidr } }));
  const tables = await compileHosts(TSV, `${formatIngressPolicy(...blocks)}\n---\n${formatManifests([denyEgress])}`);
  expect(['10.1.4.4', '10.1.5.5', '10.1.9.200'].map((src) => check(tables, src, 'db', 80).verdict)).toEqual([
    'allow',
    'deny',
    'deny',
  ]);
  expect(check(tables, 'office', 'db', 80)).toMatchObject({
    verdict: 'deny',
    paths: expect.arrayContaining([expect.objectContaining({ verdict: 'allow' })]),
  });
  expect(check(tables, '10.1.9.1', '10.1.9.2', 80).verdict).toBe('deny');
});

test.each([
  ['web\t10.0.0.300\tapp=web', /hosts:6: .*"10.0.0.300" is not an address/],
  ['web\t10.1.9.0/24\t', /hosts:6: .*also belongs to default\/printers at .*hosts:3/],
  ['db\t10.0.0.9\t', /hosts:6: .*also on line 5/],
  ['web\t10.0.0.9\tapp=a app=b', /hosts:6: .*two values/],
  ['my web\t10.0.0.9\t', /hosts:6: .*NAMESPACE\/NAME/],
])('the hosts row %j is rejected with its source location', async (row, message) => {
  await expect(compileHosts(`${TSV}\n${row}`)).rejects.toThrow(message);
});

test('every command that reads manifests accepts --hosts', () => {
  const input = ['--hosts', createTempPath('hosts.tsv', TSV), '-f', createTempPath('policy.yaml', DESK_POLICY)];
  const baseline = createTempPath('baseline.tsv', runTapwall(['matrix', ...input, '-o', 'tsv']).stdout);
  expect(runTapwall(['matrix', ...input]).stdout).toMatch(/default\/office +.*default\/db/);
  const commands = [
    ['test', baseline],
    ['validate'],
    ['replay', 'fixtures/pcaps/shop.pcap'],
    ['check', 'printers', 'db', '80'],
  ];
  expect(commands.map((command) => runTapwall([...command, ...input]).status)).toEqual([0, 0, 0, 1]);
  const { status, stdout } = runTapwall([
    'diff',
    ...input,
    '--base',
    createTempPath('old.yaml', formatIngressPolicy({ podSelector: {} })),
  ]);
  expect([status, stdout]).toEqual([1, expect.stringContaining('default/printers')]);
});

test('a hosts table with no rows produces a warning', async () => {
  const warnings = [];
  await load({ hosts: [createTempPath('hosts', ROWS[0].join('\t'))], text: DESK_POLICY }, warnings);
  expect(warnings).toMatchObject([{ code: 'empty-file', message: 'has no rows' }]);
});
