import { chmodSync, readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { createTempPath } from './environment.ts';

const API_VERSION = 'client.authentication.k8s.io/v1';

/** Creates an exec plugin in the kubeconfig's directory. `status` is a JavaScript expression; `run` starts at 1. */
export function createPlugin(status, overrides = {}) {
  const logPath = createTempPath('runs', '');
  const script = createTempPath(
    'plugin.cjs',
    `#!${process.execPath}
    const fs = require('fs');
    fs.appendFileSync(process.env.RECORD, process.env.KUBERNETES_EXEC_INFO.trim() + '\\n');
    const run = fs.readFileSync(process.env.RECORD, 'utf8').split('\\n').length - 1;
    console.log(JSON.stringify({ kind: 'ExecCredential', apiVersion: '${API_VERSION}', status: ${status} }));`,
  );
  chmodSync(script, 0o700);
  const env = [{ name: 'RECORD', value: logPath }];
  return {
    exec: {
      apiVersion: API_VERSION,
      command: `./${basename(script)}`,
      args: null,
      env,
      interactiveMode: 'Never',
      ...overrides,
    },
    listRuns: () =>
      readFileSync(logPath, 'utf8')
        .split('\n')
        .slice(0, -1)
        .map((line) => JSON.parse(line)),
  };
}
