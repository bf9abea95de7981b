import { randomBytes } from 'node:crypto';
import { existsSync, openSync, readdirSync, readFileSync, readSync, statSync, truncateSync, writeSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { afterEach, describe, expect, test } from 'vitest';
import { createTempPath, hasRequirements, runTapwall } from '../../support/environment.ts';
import { Process, TAPWALL, waitUntil } from '../../support/network.ts';
import { CLIENT, createClientServerObjects, formatManifests, SERVER } from '../../support/objects.ts';
import {
  buildEthernet,
  buildSctp,
  buildTcp,
  buildUdp,
  computeChecksum,
  concatBytes,
  encodeAddress,
  encodeUint16,
} from '../../support/packets.ts';
import * as Virtio from '../../support/virtio.ts';

const MACS = ['02:00:00:00:00:01', '02:00:00:00:00:02'];
const MODERN = ['version1', 'mergeable', 'indirect'];
const HEADER = Buffer.alloc(12);
/** Long enough for the firewall to stop polling an idle ring, so that it reads the ring only after a kick. */
const POLLING_TIMEOUT_MILLISECONDS = 200;
const manifests = createTempPath('pods.yaml', formatManifests(createClientServerObjects()));
const listPortStates = () =>
  runTapwall(['port', 'list', '-o', 'json'])
    .json()
    .map(({ state }) => state);
const processes = [];
const start = (...command) => processes[processes.push(new Process(command)) - 1];
afterEach(() => Promise.all(processes.splice(0).map((each) => each.stop())));

async function connect(socket, features = MODERN, messages = Virtio.buildHandshake(features)) {
  const path = createTempPath('memory', Buffer.alloc(Virtio.MEMORY_BYTES));
  const fd = openSync(path, 'r+');
  const driver = new Virtio.Driver({
    write: (at, data) => writeSync(fd, data, 0, data.length, at),
    read(at, length) {
      const data = Buffer.alloc(length);
      readSync(fd, data, 0, length, at);
      return data;
    },
  });
  const frontEnd = await start('python3', 'test/support/front-end.py', socket).waitForOutput(/ready/);
  const sendCommand = (...parts) => frontEnd.child.stdin.write(`${parts.join(' ')}\n`);
  for (const [data, ...names] of [...messages, [Virtio.buildMessage(1)]])
    sendCommand(data.toString('hex'), ...names.map((name) => (name === 'memory' ? path : name)));
  await frontEnd.waitForOutput(/01000000050|closed/);
  const kick = async () => {
    sendCommand('kick');
    await waitUntil(() => driver.getUsedIndex(Virtio.TX) === driver.offered[Virtio.TX]);
  };
  return Object.assign(driver, { frontEnd, say: sendCommand, kick, path });
}

async function firewall() {
  const sockets = [createTempPath('a'), createTempPath('b')];
  const ports = ['client', 'server'].flatMap((name, i) => [
    '--port',
    `vhost:${sockets[i]},endpoint=t/${name},mac=${MACS[i]}`,
  ]);
  return { sockets, running: await start(...TAPWALL, 'run', '-f', manifests, ...ports).waitForOutput(/ready/) };
}

async function startGuestPair(serverFeatures = MODERN) {
  const { sockets, running } = await firewall();
  const [client, server] = [await connect(sockets[0], [...MODERN, 'csum']), await connect(sockets[1], serverFeatures)];
  return { sockets, running, client, server };
}

const buildDatagram = (port, data = 'data') => buildEthernet(buildUdp(CLIENT[4], 9, SERVER[4], port, data));
const waitForFrames = (driver) =>
  waitUntil(() => driver.getUsedIndex(Virtio.RX) > driver.seen).then(() => driver.receive());
const getReasons = () => runTapwall(['status', '-o', 'json']).json().counters.reasons;

/** Sends a message with descriptors, and waits until the firewall has handled it. */
async function sendMessage(guest, message, ...descriptorNames) {
  const replyCount = guest.frontEnd.stdout.match(/01000000050/g).length;
  guest.say(message.toString('hex'), ...descriptorNames);
  guest.say(Virtio.buildMessage(1).toString('hex'));
  await guest.frontEnd.waitForOutput(/01000000050/, replyCount + 1);
}

async function sendDatagram(guest) {
  guest.send([HEADER, buildDatagram(80)]);
  await guest.kick();
}

/** Expects the log and `port list` to give `reason` for the port at `portIndex`, and the other port to be attached. */
async function expectStopped(running, portIndex, reason) {
  await running.waitForOutput(new RegExp(`is stopped.*${reason}`));
  expect(listPortStates()).toEqual(
    ['attached', 'attached'].with(portIndex, expect.stringMatching(`^stopped: .*${reason}`)),
  );
}

describe.skipIf(!hasRequirements('python3'))('vhost-user ports', () => {
  test('frames cross whole in chains, indirect tables and merged buffers, in both regions, and policy holds', async () => {
    const { client, server, sockets } = await startGuestPair([...MODERN, 'eventIndex']);
    expect(statSync(sockets[0]).mode & 0o077).toBe(0);
    server.offerBuffers(16, 512);
    client.send([HEADER, buildDatagram(81)]);
    await client.kick();
    for (const isIndirect of [false, true]) {
      const frame = buildDatagram(80, randomBytes(1400));
      client.send(
        [HEADER.subarray(0, 5), concatBytes(HEADER.subarray(5), frame.subarray(0, 30)), frame.subarray(30)],
        isIndirect,
      );
      await client.kick();
      expect(await waitForFrames(server)).toEqual([concatBytes(Buffer.alloc(10), [3, 0], frame)]);
    }
  });

  test('a guest without offloads gets finished segments and checksums, and one with them gets the header', async () => {
    const data = randomBytes(3000);
    const large = buildEthernet(buildTcp(CLIENT[4], 9, SERVER[4], 80, 'PA', { data }));
    const header = (flags, type, size, offset) =>
      concatBytes([flags, type, 54, 0], encodeUint16(size).reverse(), [34, 0, offset, 0, 0, 0]);
    const computeTcpChecksum = (frame) =>
      computeChecksum(
        concatBytes(frame.subarray(26, 34), [0, frame[23]], encodeUint16(frame.length - 34), frame.subarray(34)),
      );
    const { client, server, sockets } = await startGuestPair();
    const send = (...record) => {
      client.send(record);
      return client.kick();
    };
    server.offerBuffers(16, 2048);
    await send(header(1, 1, 1000, 16), large);
    const segments = (await waitForFrames(server)).map((record) => record.subarray(12));
    expect([segments.map(computeTcpChecksum), concatBytes(...segments.map((segment) => segment.subarray(54)))]).toEqual(
      [[0, 0, 0], data],
    );

    const unfinished = buildDatagram(80);
    unfinished.writeUInt16BE(
      ~computeChecksum(concatBytes(encodeAddress(CLIENT[4]), encodeAddress(SERVER[4]), [0, 17, 0, 12])) & 0xffff,
      40,
    );
    await send(header(1, 0, 0, 6), unfinished);
    expect((await waitForFrames(server))[0].subarray(12)).toEqual(buildDatagram(80));
    await send(header(1, 0, 0, 8), buildEthernet(buildSctp(CLIENT[4], 9, SERVER[4], 80)));
    expect((await waitForFrames(server))[0].readUInt32BE(12 + 42)).not.toBe(0);

    await server.frontEnd.stop();
    const capable = await connect(sockets[1], [...MODERN, 'guestCsum', 'guestTso4']);
    capable.offerBuffers(16, 2048);
    await send(header(1, 1, 1000, 16), large);
    expect(await waitForFrames(capable)).toEqual([concatBytes(header(1, 1, 1000, 16).fill(2, 10, 11), large)]);
  });

  test('a guest with no buffers stalls no other port', async () => {
    const { client } = await startGuestPair();
    for (let i = 0; i < 3; i++) {
      client.send([HEADER, buildDatagram(80)]);
      await client.kick();
    }
    expect(runTapwall(['status', '-o', 'json']).json().counters.reasons).toEqual({ 'port-full': 3 });
  });

  test.each([
    ['outside', Virtio.buildDescriptor(Virtio.HALF - 8, 64)],
    ['outside', Virtio.buildDescriptor(2n ** 64n - 8n, 64)],
    ['loops', Virtio.buildDescriptor(Virtio.BUFFERS, 0, Virtio.NEXT, 0)],
    ['does not have', Virtio.buildDescriptor(Virtio.BUFFERS, 8, Virtio.NEXT, Virtio.SIZE)],
    ['direction', Virtio.buildDescriptor(Virtio.BUFFERS, 64, Virtio.WRITE)],
    ['gigabyte', Virtio.buildDescriptor(Virtio.BUFFERS, 2 ** 32 - 1)],
    ['nested', Virtio.buildDescriptor(0x2000, 16, Virtio.INDIRECT)],
    ['whole descriptors', Virtio.buildDescriptor(Virtio.BUFFERS, 17, Virtio.INDIRECT)],
  ])('a bad ring stops its own port, as "%s"', async (reason, descriptor) => {
    const { client, running } = await startGuestPair();
    client.offer(Virtio.TX, 0, descriptor);
    client.say('kick');
    await running.waitForOutput(/is stopped/);
    expect(listPortStates()).toEqual([expect.stringMatching(new RegExp(`^stopped: .*${reason}`)), 'attached']);
  });

  test.each([
    ['live migration', [Virtio.buildMessage(2, Virtio.encodeUint64s(1 << 26))]],
    [
      'larger than its file',
      [
        Virtio.buildMessage(5, Virtio.encodeUint32s(1, 0), Virtio.encodeUint64s(0, 2 * Virtio.MEMORY_BYTES, 0, 0)),
        'memory',
      ],
    ],
    ['one queue pair', [Virtio.buildMessage(8, Virtio.encodeUint32s(2, 64))]],
    ['not an eventfd', [Virtio.buildMessage(13, Virtio.encodeUint64s(Virtio.RX)), 'memory']],
    ['not vhost-user', [Buffer.from('GET / HTTP/1.1\r\n\r\n')]],
  ])('a front end is disconnected for "%s"', async (reason, message) => {
    const { sockets, running } = await firewall();
    await connect(sockets[0], [], [message]);
    await running.waitForOutput(new RegExp(`has no guest: .*${reason}`));
    await connect(sockets[0]);
    expect(listPortStates()).toEqual(['attached', 'waiting']);
  });

  test('multi-queue is not offered', async () => {
    const { sockets } = await firewall();
    const { frontEnd } = await connect(sockets[0], [], [[Virtio.buildMessage(15)]]);
    expect(frontEnd.stdout).toContain(
      concatBytes(Virtio.encodeUint32s(15, 5, 8), Virtio.encodeUint64s(0b1000)).toString('hex'),
    );
  });

  test.each([
    ['rings', 0],
    ['indirect table', 0x3000],
    ['frame data', Virtio.HALF],
  ])('a sender whose memory file loses its %s is stopped, and its frame is discarded', async (_, fileSize) => {
    const { client, server, running, sockets } = await startGuestPair();
    server.offerBuffers(16, 2048);
    // The headers are in the low region, so the frame would be allowed with a zeroed payload.
    const frame = buildDatagram(80);
    await setTimeout(POLLING_TIMEOUT_MILLISECONDS);
    client.send([concatBytes(HEADER, frame.subarray(0, -4)), frame.subarray(-4)], true);
    truncateSync(client.path, fileSize);
    client.say('kick');
    await expectStopped(running, 0, 'SIGBUS');
    expect([server.getUsedIndex(Virtio.RX), getReasons()]).toEqual([0, {}]);

    await client.frontEnd.stop();
    await sendDatagram(await connect(sockets[0]));
    expect(await waitForFrames(server)).toHaveLength(1);
  });

  test.each([
    ['rings', 0],
    ['buffers', Virtio.HALF],
  ])('a receiver whose memory file loses its %s is stopped, and the frame counts as dropped', async (_, fileSize) => {
    const { client, server, running } = await startGuestPair();
    server.offerBuffers(16, 2048);
    await setTimeout(POLLING_TIMEOUT_MILLISECONDS);
    truncateSync(server.path, fileSize);
    await sendDatagram(client);
    await expectStopped(running, 1, 'SIGBUS');
    expect([server.getUsedIndex(Virtio.RX), getReasons()]).toEqual([0, { 'port-down': 1 }]);
  });

  // AddressSanitizer would report the signal as an error.
  test.skipIf(process.env.TAPWALL_TEST_PRELOAD)('SIGBUS from outside guest memory is still fatal', async () => {
    const { running } = await startGuestPair();
    expect(await running.stop('SIGBUS')).not.toBe(0);
  });

  test.each(['full-eventfd', 'full-pipe', 'full-socket'])(
    'a blocking %s as the call and error descriptors stops its own port',
    async (name) => {
      const { client, server, running } = await startGuestPair();
      for (const request of [13, 14])
        await sendMessage(server, Virtio.buildMessage(request, Virtio.encodeUint64s(Virtio.RX)), name);
      server.say('set-blocking');
      await server.frontEnd.waitForOutput(/blocking/);
      server.offerBuffers(16, 2048);
      await sendDatagram(client);
      await expectStopped(running, 1, 'call descriptor');
      await sendDatagram(client);
      expect(await running.stop()).toBe(0);
    },
  );

  test('a kick descriptor that is readable but blocks stops its own port', async () => {
    const { client, running } = await startGuestPair();
    await sendMessage(client, Virtio.buildMessage(12, Virtio.encodeUint64s(Virtio.TX)), 'short-socket');
    client.say('set-blocking');
    client.say('kick-short-socket');
    await expectStopped(running, 0, 'kick descriptor');
  });

  test('a front end that reads no replies stops its own port', async () => {
    const { client, running } = await startGuestPair();
    client.say('stop-reading');
    client.say(Virtio.buildMessage(1).toString('hex').repeat(5000));
    await expectStopped(running, 0, 'unread replies');
  });

  test.each([
    ['unused', ['lingering-socket']],
    ['beyond the limit for a message', [...Array(8).fill('kick'), 'lingering-socket']],
  ])('a socket that lingers on close delays nothing when it is %s', async (_, names) => {
    const { client, running } = await startGuestPair();
    // The front end must close its own copy first, so that the firewall's close is the last.
    running.child.kill('SIGSTOP');
    client.say(Virtio.buildMessage(3).toString('hex'), ...names);
    client.say('set-blocking');
    await client.frontEnd.waitForOutput(/blocking/).finally(() => running.child.kill('SIGCONT'));
    await sendMessage(client, Virtio.buildMessage(3));
    expect(await running.stop()).toBe(0);
  });

  test('a socket that lingers in the backlog does not delay `port delete`', async () => {
    const { sockets } = await startGuestPair();
    const queued = await start('python3', 'test/support/front-end.py', sockets[0]).waitForOutput(/ready/);
    queued.child.stdin.write(`${Virtio.buildMessage(3).toString('hex')} lingering-socket\nset-blocking\n`);
    await queued.waitForOutput(/blocking/);
    expect(runTapwall(['port', 'delete', sockets[0]], { timeout: 10_000 }).status).toBe(0);
  });

  test('guests that come and go, with random rings, leave no descriptor or mapping behind', async () => {
    const { sockets, running } = await firewall();
    const countOpenResources = () =>
      [
        readdirSync(`/proc/${running.child.pid}/fd`).length,
        readFileSync(`/proc/${running.child.pid}/maps`, 'utf8').includes('-memory'),
      ].join();
    const before = countOpenResources();
    for (let round = 0; round < 24; round++) {
      const guest = await connect(sockets[0]);
      const getBoundaryAddress = (i) =>
        [Virtio.HALF, Virtio.HIGH + Virtio.HALF, Virtio.BUFFERS][i % 3] - ((round * 37 + i * 11) % 96);
      for (let i = 0; i < 8; i++)
        guest.offer(
          Virtio.TX,
          i,
          Virtio.buildDescriptor(getBoundaryAddress(i), (round * 13 + i * 7) % 96, (round >> i) & 5, i + 1),
        );
      guest.say('kick');
      guest.say(Virtio.buildMessage(15).toString('hex'), 'kick');
      await guest.frontEnd.waitForOutput(/0f000000050/);
      await guest.frontEnd.stop();
    }
    await waitUntil(() => countOpenResources() === before, countOpenResources);
    expect(runTapwall(['port', 'delete', sockets[0]]).status).toBe(0);
    expect(existsSync(sockets[0])).toBe(false);
  });
});
