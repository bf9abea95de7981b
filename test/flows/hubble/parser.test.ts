import { describe, expect, test } from 'vitest';
import { createManifestArgs, DB_POLICY, replayFlowLog, writeFlowLog } from '../../support/flow-log.ts';
import { API, createFlow, DB, HOST, WEB, WORLD } from '../../support/hubble.ts';

describe('Hubble flow parsing', () => {
  test('treats a null field as unset', () => {
    const source = { ...WEB.endpoint, workloads: null };
    const flows = [
      createFlow(WEB, DB, 5432, { source, l7: null }),
      createFlow(HOST, DB, 5432, { node_labels: null }),
      createFlow(API, WORLD, 443, { destination: null, destination_names: [null] }),
    ];
    expect(replayFlowLog(writeFlowLog(flows), ...createManifestArgs(DB_POLICY)).reasons).toEqual([
      'policy-default-deny-ingress',
      'allowed',
      'allowed',
    ]);
  });

  test('skips only the flow that has a list of the wrong type', () => {
    const flows = [
      createFlow(WEB, DB, 5432, { source: { ...WEB.endpoint, workloads: {} } }),
      createFlow(WEB, DB, 5432, { source: { ...WEB.endpoint, labels: [5] } }),
      createFlow(HOST, DB, 5432, { node_labels: 'a=b' }),
      createFlow(API, DB, 5432),
    ];
    expect(replayFlowLog(writeFlowLog(flows), ...createManifestArgs(DB_POLICY)).reasons).toEqual([
      ...Array(3).fill('flow-incomplete'),
      'allowed',
    ]);
  });
});
