import { describe, expect, test } from 'vitest';
import {
  CLIENT,
  compileObjects,
  createClientPolicy,
  createClientServerObjects,
  SERVER,
  withAuditAnnotation,
} from '../../support/objects.ts';
import { buildEthernet, buildPcap, buildTcp } from '../../support/packets.ts';
import { replayCapture } from '../../support/replay.ts';

describe('audit mode', () => {
  const capture = buildPcap(
    [
      buildTcp(CLIENT[4], 9, SERVER[4], 81),
      buildTcp(SERVER[4], 81, CLIENT[4], 9, 'SA'),
      buildTcp(CLIENT[4], 9, SERVER[4], 80),
    ].map((packet) => buildEthernet(packet)),
  );
  const replayVerdicts = async (objects, options) =>
    (await replayCapture(await compileObjects(objects), capture, options)).rows.map(({ verdict }) => verdict);

  test('--policy-audit-mode forwards and reports denied frames, and sends no deny responses', async () => {
    const { rows, result } = await replayCapture(await compileObjects(createClientServerObjects()), capture, {
      auditMode: true,
      policyDenyResponse: 'icmp',
    });
    expect(rows[0]).toMatchObject({ verdict: 'audited', reason: 'policy-default-deny-egress' });
    expect(result).toMatchObject({ forwarded: 3, audited: 2, dropped: 0, responses: 0 });
  });

  test('an audited deny rule drops nothing, while other policies stay enforced', async () => {
    expect(
      await replayVerdicts([
        ...createClientServerObjects(),
        withAuditAnnotation(createClientPolicy({ egressDeny: [{ toEntities: ['all'] }] })),
      ]),
    ).toEqual(['dropped', 'dropped', 'audited']);
  });

  test('an audited allow rule forwards nothing, and is reported in the drop reason', async () => {
    const compiled = await compileObjects([
      ...createClientServerObjects(),
      withAuditAnnotation(createClientPolicy({ egress: [{ toEntities: ['all'] }] })),
    ]);
    expect((await replayCapture(compiled, capture)).rows[0]).toMatchObject({
      verdict: 'dropped',
      reason: expect.stringContaining('an audited policy would allow it'),
    });
  });
});
