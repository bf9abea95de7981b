import { expect, test } from 'vitest';
import { buildGet, createHttpPolicy } from '../support/http1.ts';
import { CLIENT, compileObjects, PODS, SERVER } from '../support/objects.ts';
import { buildEthernet, buildPcap, buildTcp } from '../support/packets.ts';
import { replayCapture } from '../support/replay.ts';

const HTTP_DENIED = 'policy-http-refused';

test('a replay counts each connection with a denied request once', async () => {
  const buildExchange = (port) => [
    buildTcp(CLIENT[4], port, SERVER[4], 80, 'S', { seq: 0 }),
    buildTcp(SERVER[4], 80, CLIENT[4], port, 'SA', { seq: 0, ack: 1 }),
    ...Array(2).fill(buildTcp(CLIENT[4], port, SERVER[4], 80, 'A', { seq: 1, ack: 1, data: buildGet('/secret') })),
  ];
  const capture = buildPcap([1, 2, 3].flatMap(buildExchange).map((packet) => buildEthernet(packet)));
  const { result } = await replayCapture(await compileObjects([...PODS, createHttpPolicy()]), capture);
  expect(result.topDropped).toMatchObject([{ reason: HTTP_DENIED, connections: 3, frames: 6 }]);
});
