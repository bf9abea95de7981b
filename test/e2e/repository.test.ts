import { execFileSync, spawnSync } from 'node:child_process';
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { dump } from 'js-yaml';
import { describe, expect, test } from 'vitest';
import { check } from '../../src/index.ts';
import { buildMemoryLimitedCommand, CLI, createTempPath, hasRequirements, runTapwall } from '../support/environment.ts';
import {
  compileObjects,
  createDeployment,
  createMetadata,
  createNetworkPolicy,
  createNode,
  createPod,
  createService,
  formatManifests,
  selectApp,
} from '../support/objects.ts';

const APPS = ['web', 'db'].map((name) => createDeployment(`shop/${name}`, { app: name }));
const createAllowPolicy = (labels) =>
  createNetworkPolicy('shop/db', {
    podSelector: selectApp('db'),
    ingress: [{ from: [{ podSelector: { matchLabels: labels } }] }],
  });
const DENY_ALL_POLICY = createNetworkPolicy('shop/db', { podSelector: selectApp('db') });

/** Writes `files` to a temporary directory, and returns a function that runs tapwall in it. */
function createRepository(files) {
  const cwd = createTempPath('repository');
  const writeFiles = (contents) => {
    for (const [name, content] of Object.entries(contents)) {
      mkdirSync(dirname(join(cwd, name)), { recursive: true });
      writeFileSync(join(cwd, name), typeof content === 'string' ? content : formatManifests(content));
    }
  };
  writeFiles(files);
  return Object.assign((line) => runTapwall(line.split(' '), { cwd }), { cwd, writeFiles });
}

describe('repository input', () => {
  test.skipIf(!hasRequirements('kubectl'))('-k renders a kustomization, and -f rejects it', () => {
    const runCommand = createRepository({
      'app/apps.yaml': APPS.map((object) => dump(object)).join('---\n'),
      'app/off.yaml': [DENY_ALL_POLICY],
      'app/kustomization.yaml': 'namespace: prod\nresources: [apps.yaml]\n',
    });
    expect(runCommand('check prod/web prod/db 80 -k app').status).toBe(0);
    expect(runCommand('check prod/web prod/db 80 -f app')).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('-k app'),
    });
    expect(runCommand('diff --base-kustomize app -k app').stdout).toContain('no difference');
  });

  test('--exclude skips files, and --var substitutes variables', () => {
    const runCommand = createRepository({
      'a/apps.yaml': APPS,
      'a/db.yaml': [createAllowPolicy({ app: `\${CLIENT}` })],
      'a/chart/templates/x.yaml': '{{ if .Values.x }}\n',
    });
    expect(runCommand('validate -f a').stdout).toMatch(/--exclude[\s\S]*--var CLIENT=|--var CLIENT=[\s\S]*--exclude/);
    for (const glob of ['chart', '**/templates/**', 'a/chart/', 'x.y*ml'])
      expect(runCommand(`check shop/web shop/db 80 -f a --exclude ${glob} --var CLIENT=web`).status).toBe(0);
  });

  test('diff --base-ref compares with a git revision', () => {
    const runCommand = createRepository({ 'k8s/apps.yaml': APPS, 'k8s/db.yaml': [createAllowPolicy({ app: 'web' })] });
    execFileSync(
      'sh',
      ['-c', 'git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm first'],
      { cwd: runCommand.cwd },
    );
    expect(runCommand('diff --base-ref HEAD -f k8s').status).toBe(0);
    runCommand.writeFiles({ 'k8s/db.yaml': [DENY_ALL_POLICY] });
    expect(
      ['any', 'gained'].map((failOn) => runCommand(`diff --base-ref HEAD -f k8s --fail-on ${failOn}`).status),
    ).toEqual([1, 0]);
    rmSync(join(runCommand.cwd, 'k8s/db.yaml'));
    expect(runCommand('diff --base-ref HEAD -f k8s --fail-on gained').status).toBe(1);
    expect(runCommand('diff --base-ref nowhere -f k8s').stderr).toContain('no revision "nowhere"');
  });

  test('every output format reports unsupported third-party policies', () => {
    const calico = { apiVersion: 'projectcalico.org/v3', kind: 'GlobalNetworkPolicy', metadata: { name: 'x' } };
    const runCommand = createRepository({
      'm.yaml': [...APPS, calico],
      't.tsv': 'src dst proto port verdict\nshop/web shop/db TCP 80 allow\n',
    });
    const commands = [
      ...['text', 'json'].map((format) => `check shop/web shop/db 80 -o ${format}`),
      ...['text', 'json', 'junit'].map((format) => `test t.tsv -o ${format}`),
      ...['text', 'sarif'].map((format) => `validate -o ${format}`),
      ...['text', 'json', 'csv', 'tsv', 'dot', 'mermaid'].map((format) => `matrix -o ${format}`),
      ...['text', 'json', 'markdown'].map((format) => `diff --base m.yaml -o ${format}`),
      'matrix --html -',
    ];
    for (const command of commands) {
      expect(runCommand(`${command} -f m.yaml`)).toMatchObject({
        status: 2,
        stderr: expect.stringMatching(/m\.yaml:\d.*--skip-kind GlobalNetworkPolicy/),
      });
      expect(runCommand(`${command} -f m.yaml --skip-kind GlobalNetworkPolicy`)).toMatchObject({
        status: 0,
        stdout: expect.stringContaining('is skipped'),
      });
    }
  });

  test('validate fails for a directory without manifests', () => {
    expect(createRepository({ 'values.yaml': 'replicas: 2\n' })('validate -f .').status).toBe(2);
  });

  test('validate outputs SARIF, and test outputs JUnit', () => {
    const runCommand = createRepository({
      'a b.yaml': [...APPS, createAllowPolicy({ app: 'none' })],
      't.tsv': 'src dst proto port verdict\n* shop/db * * deny\n',
    });
    const [result] = runCommand('validate -f . -o sarif').json().runs[0].results;
    expect(result).toMatchObject({ ruleId: 'selects-nothing', level: 'warning' });
    expect(result.locations[0].physicalLocation).toMatchObject({
      artifactLocation: { uri: 'a%20b.yaml' },
      region: { startLine: 5 },
    });
    expect(runCommand('test t.tsv -f . -o junit').stdout).toMatch(/failures="1"[\s\S]*pods with app=none/);
  });

  test.skipIf(!hasRequirements('actionlint'))('the example GitHub workflow passes actionlint', () => {
    expect(spawnSync('actionlint', ['examples/github/network-policy.yaml'], { encoding: 'utf8' })).toMatchObject({
      status: 0,
      stdout: '',
    });
  });
});

describe('diff with a cluster snapshot and manifest files', () => {
  const createRunningPod = (name, labels, address) => {
    const pod = createPod(`shop/${name}-abc-x`, { ...labels, app: name, 'pod-template-hash': 'abc' }, [address]);
    return {
      ...pod,
      metadata: { ...pod.metadata, uid: name, ownerReferences: [{ kind: 'ReplicaSet', name: `${name}-abc` }] },
    };
  };
  const client = createDeployment('shop/web', { app: 'web', role: 'client' });
  const policy = createAllowPolicy({ role: 'client' });
  const clusterPolicy = { ...policy, metadata: { ...policy.metadata, uid: 'p' } };
  test.each([
    [
      'a label is added',
      {},
      [APPS[0], policy],
      [client, policy],
      { gained: [{ src: 'shop/web', dst: 'shop/db' }], lost: [] },
    ],
    [
      'a label is removed',
      { role: 'client' },
      [client, policy],
      [APPS[0], policy],
      { gained: [], lost: [{ src: 'shop/web' }] },
    ],
    [
      'a policy is deleted',
      {},
      [APPS[0], policy],
      [APPS[0]],
      { gained: expect.arrayContaining([expect.objectContaining({ src: 'shop/web' })]) },
    ],
  ])('reports the change when %s', (_, labels, before, after, expected) => {
    const snapshot = [
      createRunningPod('web', labels, '10.0.0.1'),
      createRunningPod('db', {}, '10.0.0.2'),
      clusterPolicy,
    ];
    const runCommand = createRepository({ 'cluster.yaml': snapshot, 'old.yaml': before, 'new.yaml': after });
    expect(
      runCommand('diff --base cluster.yaml --base old.yaml -f cluster.yaml -f new.yaml -o json').json(),
    ).toMatchObject(expected);
  });
});

describe('check resolves cluster addresses and workloads', () => {
  const ports = [{ port: 80, targetPort: 8080, nodePort: 30080 }];
  const setReadyCondition = (object, status) => ({
    ...object,
    status: { ...object.status, conditions: [{ type: 'Ready', status }] },
  });
  const createJob = (kind, spec) => ({
    apiVersion: 'batch/v1',
    kind,
    metadata: createMetadata(`jobs/${kind.toLowerCase()}`),
    spec,
  });
  const template = { metadata: { labels: { app: 'db' } }, spec: { containers: [] } };
  const OBJECTS = [
    { ...createNode('n1', {}, ['192.168.1.10']), spec: { podCIDR: '10.244.0.0/24' } },
    createPod('shop/web', { app: 'web' }, ['10.244.0.5']),
    createPod('shop/db', { app: 'db' }, ['10.244.0.6'], {
      nodeName: 'n1',
      containers: [{ ports: [{ containerPort: 8080, hostPort: 18080 }] }],
    }),
    setReadyCondition(createPod('shop/up', { tier: 'x' }, ['10.244.0.7']), 'True'),
    setReadyCondition(createPod('shop/down', { tier: 'x', app: 'db' }, ['10.244.0.8']), 'False'),
    createNetworkPolicy('shop/db', { podSelector: selectApp('db'), ingress: [{ ports: [{ port: 80 }] }] }),
    {
      ...createService('shop/lb', { selector: { app: 'db' }, externalIPs: ['192.0.2.60'], ports }),
      status: { loadBalancer: { ingress: [{ ip: '192.0.2.50' }] } },
    },
    createService('shop/headless', {
      clusterIP: 'None',
      selector: { app: 'db' },
      ports: [{ port: 80, targetPort: 8080 }],
    }),
    createService('shop/alias', { type: 'ExternalName', externalName: 'lb.shop.svc.cluster.local' }),
    createService('shop/tier', { selector: { tier: 'x' }, ports: [{ port: 90 }] }),
    createService('shop/operated', { selector: { made: 'later' }, ports: [{ port: 80 }] }),
    createJob('Job', { parallelism: 2, template }),
    createJob('CronJob', { jobTemplate: { spec: { template } } }),
    createNetworkPolicy('jobs/closed', {
      podSelector: { matchExpressions: [{ key: 'batch.kubernetes.io/job-name', operator: 'Exists' }] },
    }),
    {
      apiVersion: 'argoproj.io/v1alpha1',
      kind: 'Rollout',
      metadata: createMetadata('shop/canary'),
      spec: { template: { ...template, metadata: { labels: { app: 'canary' } } } },
    },
    { apiVersion: 'apps/v1', kind: 'StatefulSet', metadata: createMetadata('zk/zk'), spec: { replicas: 3, template } },
    createNetworkPolicy('zk/first', { podSelector: { matchLabels: { 'statefulset.kubernetes.io/pod-name': 'zk-0' } } }),
  ];
  test.each([
    ['203.0.113.9 192.0.2.50 80', 'deny'],
    ['203.0.113.9 192.0.2.60 80', 'deny'],
    ['203.0.113.9 192.168.1.10 30080', 'deny'],
    ['203.0.113.9 192.168.1.10 18080', 'deny'],
    ['203.0.113.9 192.168.1.10 22', 'allow'],
    ['10.244.0.1 shop/db 8080', 'allow'],
    ['shop/web shop/headless 80', 'allow'],
    ['shop/web shop/alias 80', 'deny'],
    ['shop/web shop/tier 90', 'allow'],
    ['jobs/job jobs/job 22', 'deny'],
    ['shop/web jobs/cronjob 22', 'deny'],
    ['shop/canary shop/db 80', 'allow'],
    ['shop/web zk/zk-0 80', 'deny'],
    ['shop/web zk/zk-2 80', 'allow'],
  ])('%s: %s', async (query, verdict) => {
    expect(check(await compileObjects(OBJECTS), ...query.split(' ')).verdict).toBe(verdict);
  });

  test('throws for a Service whose pods are not in the input', async () => {
    const tables = await compileObjects(OBJECTS);
    expect(() => check(tables, 'shop/web', 'shop/operated', 80)).toThrow('query shop/made=later');
  });
});

describe('large inputs', () => {
  const pods = Array.from({ length: 4000 }, (_, i) =>
    createPod(`shop/p${i}`, { app: `a${i}` }, [`10.0.${i >> 8}.${i & 255}`], { note: 'x'.repeat(300) }),
  );
  test.each([
    ['yaml', (list) => dump(list, { noArrayIndent: true })],
    ['json', (list) => JSON.stringify(list, null, 4)],
  ])('a large %s List is parsed in batches with correct line numbers', (extension, serializeList) => {
    const text = serializeList({
      apiVersion: 'v1',
      items: [...pods, { ...DENY_ALL_POLICY, spec: { podSelector: {}, ingres: [] } }],
      kind: 'List',
    });
    const { errors, endpoints } = runTapwall([
      'validate',
      '-f',
      createTempPath(`dump.${extension}`, text),
      '-o',
      'json',
    ]).json();
    expect(endpoints).toBe(pods.length);
    expect(errors.map(({ line }) => text.split('\n')[line - 1])).toEqual([expect.stringContaining('ingres')]);
  });

  test('matrix output is streamed, not buffered', () => {
    const [shell, ...rest] = buildMemoryLimitedCommand(
      200,
      'matrix',
      '-f',
      createTempPath('m.yaml', formatManifests(pods.slice(0, 2000))),
      '-o',
      'csv',
    );
    expect(Number(execFileSync('sh', ['-c', '"$@" | wc -l', 'sh', shell, ...rest]))).toBe(1 + 2000 * 1999 + 2 * 2000);
  });

  test('a slow pipe reader receives every diagnostic', () => {
    const invalidPath = createTempPath(
      'm.yaml',
      formatManifests(pods.map((object) => ({ ...object, status: { podIP: 'x' } }))),
    );
    const script = '"$@" 2>&1 | (sleep 2; wc -l)';
    expect(Number(execFileSync('sh', ['-c', script, 'sh', process.execPath, CLI, 'matrix', '-f', invalidPath]))).toBe(
      pods.length,
    );
  });
});
