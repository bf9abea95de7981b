// Checks each import in src against this table. A file belongs to the longest key that is a prefix of its path.
import { globSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

const POLICY = ['net', 'manifests', 'policy', 'policy/compiler', 'policy/evaluator', 'packet/reasons.ts'];
const PACKETS = ['net', 'packet', 'packet/reasons.ts'];
const DATAPATH = ['limits', 'conntrack', 'fqdn', 'l7', 'bridge'].map((name) => `datapath/${name}`);
const ENGINE = [...POLICY, ...PACKETS, ...DATAPATH, 'datapath'];
const OFFLINE = [...ENGINE, 'capture', 'flows', 'analysis'];
const ALLOWED_IMPORTS = {
  net: [],
  manifests: ['net'],
  kubernetes: ['manifests'],
  policy: ['net', 'manifests', 'kubernetes'],
  'policy/compiler': ['net', 'manifests', 'policy', 'policy/compiler/layout.ts'],
  'policy/compiler/layout.ts': [],
  'policy/evaluator': [...POLICY, 'policy/compiler/layout.ts'],
  packet: PACKETS,
  'packet/reasons.ts': [],
  'datapath/limits': [],
  'datapath/conntrack': [...PACKETS, 'policy/compiler', 'datapath/limits'],
  'datapath/fqdn': [...POLICY, ...PACKETS, 'datapath/limits', 'datapath/conntrack'],
  'datapath/l7': [...POLICY, ...PACKETS, 'datapath/limits', 'datapath/conntrack', 'datapath/fqdn'],
  'datapath/bridge': [...POLICY, ...PACKETS, 'datapath/limits', 'datapath/conntrack'],
  datapath: ENGINE,
  capture: PACKETS,
  devices: PACKETS,
  flows: [...POLICY, ...PACKETS, 'datapath/conntrack', 'capture'],
  analysis: [...POLICY, 'flows'],
  replay: [...OFFLINE, 'devices'],
  'analysis/diff': [...OFFLINE, 'replay'],
  'analysis/learn': [...OFFLINE, 'replay'],
  report: [...OFFLINE, 'replay'],
  daemon: [...ENGINE, 'capture', 'flows', 'kubernetes', 'devices'],
  lab: [...OFFLINE, 'daemon'],
  cli: [...OFFLINE, 'replay', 'analysis/diff', 'analysis/learn', 'report', 'devices', 'daemon', 'lab'],
  // The library's entry point.
  '.': [...OFFLINE, 'replay', 'analysis/diff', 'analysis/learn'],
};

function getLayer(file) {
  let path = file;
  while (!(path in ALLOWED_IMPORTS) && path.includes('/')) path = dirname(path);
  return path === file && !file.includes('/') ? '.' : path;
}

const root = process.argv[2] ?? 'src';
for (const file of globSync('**/*.ts', { cwd: root })) {
  const layer = getLayer(file);
  for (const [, path] of readFileSync(join(root, file), 'utf8').matchAll(/(?:from |import ?\(?)'(\.[^']*\.ts)'/g)) {
    const imported = join(dirname(file), path);
    if ([layer, ...(ALLOWED_IMPORTS[layer] ?? [])].includes(getLayer(imported))) continue;
    console.error(`${root}/${file}: ${layer} may not import ${imported}; see ALLOWED_IMPORTS in scripts/layers.js`);
    process.exitCode = 1;
  }
}
