import { describe, expect, test } from 'vitest';
import { createPortRule } from '../../support/connection.ts';
import { createTempPath, runTapwall } from '../../support/environment.ts';
import { createCiliumPolicy, formatManifests, PODS, selectApp } from '../../support/objects.ts';

describe('the test command', () => {
  test("applies a row's request, server name and query", () => {
    const egress = [
      createPortRule('80', { rules: { http: [{ method: 'GET', path: '/a', host: 'shop', headers: ['X-Key: 1'] }] } }),
      createPortRule('443', { serverNames: ['good.example'] }),
      createPortRule('53', { rules: { dns: [{ matchName: 'good.example' }] } }, 'UDP'),
    ];
    const manifests = createTempPath(
      'm.yaml',
      formatManifests([...PODS, createCiliumPolicy('t/p', { endpointSelector: selectApp('client'), egress })]),
    );
    const rows = [
      'TCP,80,allow,GET,/a,shop,X-Key: 1,-,-',
      'TCP,80,deny,PUT,/a,shop,X-Key: 1',
      'TCP,80,deny,GET,/b,shop,X-Key: 1',
      'TCP,80,deny,GET,/a,other,X-Key: 1',
      'TCP,80,deny,GET,/a,shop,X-Key: 2',
      'TCP,443,allow,,,,,good.example',
      'TCP,443,deny,,,,,bad.example',
      'UDP,53,allow,,,,,,good.example',
      'UDP,53,deny,,,,,,bad.example',
    ];
    const header = 'src,dst,proto,port,verdict,method,path,host,header,server-name,query';
    const table = createTempPath('t.csv', [header, ...rows.map((row) => `t/client,t/server,${row}`)].join('\n'));
    expect(runTapwall(['test', table, '-f', manifests]).stdout).toBe('9 passed, 0 failed\n');
  });
});
