import { spawnSync } from 'node:child_process';
import { describe, expect, test } from 'vitest';
import { buildMemoryLimitedCommand, createTempPath, runTapwall } from '../../support/environment.ts';
import { createManifestArgs, DB_POLICY, replayFlowLog, writeFlowLog } from '../../support/flow-log.ts';
import { API, createFlow, createHubblePod, DB, DNS, formatFlowLines, LOG, WEB } from '../../support/hubble.ts';
import { createNetworkPolicy, createPod, selectApp } from '../../support/objects.ts';

describe('flow log replay', () => {
  test('uses the logged labels, not the current owner of the address', () => {
    const stale = createPod('shop/api', { app: 'api' }, [WEB.ip]);
    const reused = { ...createHubblePod('api', '10.0.0.9'), ip: WEB.ip };
    const { reasons, differences } = replayFlowLog(
      writeFlowLog([createFlow(WEB, DB, 5432), createFlow(reused, DB, 5432)]),
      ...createManifestArgs(DB_POLICY, stale),
    );
    expect(reasons).toEqual(['policy-default-deny-ingress', 'allowed']);
    expect(differences).toMatchObject([{ src: 'shop/web', dst: 'shop/db', recorded: 'forwarded', verdict: 'dropped' }]);
  });

  test('counts a connection once, and treats an egress-only flow as inconclusive', () => {
    const flows = [
      createFlow(WEB, DB, 5432, { traffic_direction: 'EGRESS' }),
      createFlow(WEB, DB, 5432, { verdict: 'DROPPED', drop_reason_desc: 'POLICY_DENIED', is_reply: undefined }),
      createFlow(WEB, DB, 5433, { traffic_direction: 'EGRESS' }),
    ];
    expect(replayFlowLog(writeFlowLog(flows), ...createManifestArgs(DB_POLICY))).toMatchObject({
      frames: 3,
      differences: [],
      topDropped: [{ frames: 2, connections: 1 }, { port: 5433 }],
    });
  });

  test('reads a pipe, and merges several files by timestamp', () => {
    expect(
      runTapwall(['replay', '-', ...createManifestArgs(DB_POLICY), '-o', 'json'], {
        input: formatFlowLines(LOG),
      }).json().frames,
    ).toBe(LOG.length);
    const [early, late] = [
      createFlow(WEB, DB, 1, { time: '2027-01-01T00:00:00Z' }),
      createFlow(API, DB, 1, { time: '2027-01-01T00:00:01Z' }),
    ];
    expect(
      replayFlowLog([writeFlowLog([late]), writeFlowLog([early])], ...createManifestArgs(DB_POLICY)).reasons,
    ).toEqual(['policy-default-deny-ingress', 'allowed']);
  });

  test('reports flow-incomplete for masked fields or an unresolved named port', () => {
    const masked = createFlow({ ...WEB, endpoint: { namespace: 'shop', pod_name: 'web-1' } }, DB, 5432);
    expect(replayFlowLog(writeFlowLog([masked]), ...createManifestArgs(DB_POLICY))).toMatchObject({
      status: 2,
      reasons: ['flow-incomplete'],
    });
    expect(
      replayFlowLog(writeFlowLog([masked]), ...createManifestArgs(DB_POLICY, createPod('shop/web-1', { app: 'api' })))
        .reasons,
    ).toEqual(['allowed']);
    const byName = createNetworkPolicy('shop/db', {
      podSelector: selectApp('db'),
      ingress: [{ ports: [{ port: 'sql' }] }],
    });
    expect(replayFlowLog(writeFlowLog([createFlow(WEB, DB, 5432)]), ...createManifestArgs(byName)).reasons).toEqual([
      'flow-incomplete',
    ]);
  });

  test('reproduces the verdicts in a log that tapwall wrote', () => {
    const flows = createTempPath('flows.json');
    runTapwall(['replay', 'fixtures/pcaps/shop.pcap', '-f', 'examples/shop', '--flows', flows]);
    const { differences, dropped } = replayFlowLog(flows, '-f', 'examples/shop');
    expect([differences, dropped]).toEqual([[], 2 * 48]);
  });

  test('uses bounded memory for a large log', { tags: 'slow' }, () => {
    const flowLine = formatFlowLines([createFlow(WEB, DNS, 53)]).replace('40000', '&');
    const script = `seq 200000 | sed 's|.*|${flowLine.trim()}|' | "$@"`;
    const { stdout } = spawnSync(
      'sh',
      ['-c', script, 'sh', ...buildMemoryLimitedCommand(300, 'replay', '-', ...createManifestArgs(DB_POLICY))],
      {
        encoding: 'utf8',
      },
    );
    expect(stdout).toContain('200,000 flows');
  });
});
