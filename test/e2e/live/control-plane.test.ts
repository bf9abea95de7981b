import { execFileSync } from 'node:child_process';
import {
  closeSync,
  constants,
  mkdirSync,
  openSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { createRequire } from 'node:module';
import { describe, expect, onTestFinished, test } from 'vitest';
import { createTempPath, hasRequirements, runTapwall } from '../../support/environment.ts';
import { TAPWALL, waitUntil } from '../../support/network.ts';
import {
  CLIENT,
  createCiliumPolicy,
  createClientServerObjects,
  formatManifests,
  SERVER,
  selectApp,
} from '../../support/objects.ts';
import { parsePcap } from '../../support/packets.ts';
import { network, startPair } from './rig.ts';

const formatAllowPolicy = (...ports) => formatManifests(createClientServerObjects(ports.map((port) => ({ port }))));
const probeServer = (client, ...ports) => client.probe(...ports.map((port) => ['tcp', SERVER[4], port]));
const getStatus = () => runTapwall(['status', '-o', 'json']).json();
const sendFlood = (client, count) =>
  client.runScript(
    `python3 -c "import socket; s = socket.socket(type=socket.SOCK_DGRAM); [s.sendto(bytes(999), ('${SERVER[4]}', 9)) for _ in range(${count})]"`,
  );
const listLogErrors = () => getStatus().logs.flatMap(({ error }) => error ?? []);
const expectValidCapture = (capture) => {
  expect(capture.readUInt32LE(0)).toBe(0xa1b2c3d4);
  expect(parsePcap(capture).reduce((size) => size + 16 + capture.readUInt32LE(size + 8), 24)).toBe(capture.length);
};
const hasLibpcapBinding = () => {
  try {
    return !!createRequire(import.meta.url)('cap');
  } catch (error) {
    if (process.env.CI) throw error;
  }
};

describe.skipIf(!hasRequirements('root', 'ip', 'python3', 'iperf3', 'curl'))('a running firewall', () => {
  test('100 reloads under iperf3 break no allowed connection and drop none of its frames', async () => {
    const { client, server, firewall, manifests } = await startPair();
    await server.start('iperf3', '-s', '-p', '80', '--forceflush').waitForOutput(/listening/);
    const stream = await client
      .start('iperf3', '-c', SERVER[4], '-p', '80', '-t', '50', '-b', '1G', '-i', '0.1', '--forceflush')
      .waitForOutput(/sec/);
    const observer = await client
      .startTapwall('observe', '--port', '80', '--verdict', 'dropped')
      .waitForOutput(/observing/);
    for (let i = 1; i <= 100; i++) {
      writeFileSync(manifests, formatAllowPolicy(80, 1000 + i));
      firewall.child.kill('SIGHUP');
      await firewall.waitForOutput(/reloaded/, i);
    }
    const before = getStatus().ports[1].txBytes;
    await waitUntil(() => getStatus().ports[1].txBytes > before + 1e6);
    expect([stream.child.exitCode, stream.stderr, observer.stdout, getStatus().revision]).toEqual([null, '', '', 101]);
  });

  test('a broken or empty file keeps the last good policy and says why', async () => {
    const { client, server, firewall, manifests } = await startPair();
    await server.serve(80, 81);
    for (const [text, why] of [
      [formatAllowPolicy(81).replace('"ports"', '"prots"'), /did you mean "ports"/],
      ['', /is now empty/],
    ]) {
      writeFileSync(manifests, text);
      firewall.child.kill('SIGHUP');
      await firewall.waitForOutput(why);
      expect(getStatus().reloads.error).toMatch(why);
    }
    expect(await probeServer(client, 80, 81)).toEqual(['ok', 'timeout']);
  });

  test('--watch follows rename-and-replace, more than once', async () => {
    const { client, server, firewall, manifests } = await startPair({ args: ['--watch'] });
    await server.serve(81, 82);
    for (const [i, port] of [81, 82].entries()) {
      renameSync(createTempPath('new.yaml', formatAllowPolicy(port)), manifests);
      await firewall.waitForOutput(/reloaded/, i + 1);
      expect(await probeServer(client, port)).toEqual(['ok']);
    }
  });

  test('imported policies survive a reload, and are deleted by name or by label', async () => {
    const { client, server } = await startPair();
    await server.serve(81, 82);
    const spec = (port) => ({
      endpointSelector: selectApp('client'),
      labels: [{ key: 'port', value: port }],
      egress: [{ toPorts: [{ ports: [{ port }] }] }],
    });
    const policy = (...args) => runTapwall(['policy', ...args]);
    expect(
      policy(
        'import',
        createTempPath(
          'p.yaml',
          formatManifests([{ ...createCiliumPolicy('t/extra'), specs: [spec('81'), spec('82')] }]),
        ),
      ).stderr,
    ).toContain('not a restart');
    expect(
      policy('import', createTempPath('bad.yaml', formatManifests([createCiliumPolicy('t/bad', {})]))).status,
    ).toBe(2);
    expect(policy('delete', '--label', 'port=82').status).toBe(0);
    expect(policy('reload').status).toBe(0);
    expect(await probeServer(client, 81, 82)).toEqual(['ok', 'timeout']);
    expect(policy('list', '--label', 'io.cilium.k8s.policy.name=extra', '-o', 'json').json()).toMatchObject([
      { isImported: true },
    ]);
    expect([policy('delete', 't/extra').status, policy('delete', 't/extra').status]).toEqual([0, 2]);
    expect(await probeServer(client, 81)).toEqual(['timeout']);
  });

  test('status, observe, the logs and the metrics agree on what happened', async () => {
    const [flows, dropped, socket] = ['flows.json', 'dropped.pcap', 'control.sock'].map((name) => createTempPath(name));
    const {
      box: firewallHost,
      client,
      server,
      firewall,
    } = await startPair({
      args: ['--flows', flows, '--dropped', dropped, '--socket', socket, '--metrics', '9464'],
    });
    await server.serve(80);
    const observer = await firewallHost
      .startTapwall('observe', '--socket', socket, '--pod', 't/server', '--port', '80', '--port', '81')
      .waitForOutput(/observing/);
    await client.probe(['udp', SERVER[4], 80], ['udp', SERVER[4], 81]);
    await observer.waitForOutput(/t\/server:80 FORWARDED allowed by NetworkPolicy t\/client, NetworkPolicy t\/server/);
    await observer.waitForOutput(/t\/server:81 DROPPED policy-default-deny-egress by NetworkPolicy t\/client/);
    expect([await observer.stop('SIGINT'), observer.stderr]).toEqual([0, expect.not.stringContaining('has stopped')]);

    expect(statSync(socket).mode & 0o777).toBe(0o600);
    const { stdout } = runTapwall(['status', '--socket', socket]);
    expect(stdout).toMatch(/tap:to-c +attached +t\/client +02:00:00:00:00:01/);
    expect(stdout).toMatch(/t\/server +\d+ +isolated +open/);
    expect(firewallHost.runScript("curl -s --noproxy '*' 127.0.0.1:9464/metrics")).toMatch(
      /tapwall_drops_total\{reason="policy-default-deny-egress"\} [1-9]/,
    );
    expect(firewallHost.runScript('ss -Hltn')).toContain('127.0.0.1:9464');

    await firewall.stop('SIGINT');
    const logged = readFileSync(flows, 'utf8')
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line).flow)
      .filter(({ event_type: { type } }) => type === 1);
    expect(parsePcap(readFileSync(dropped))).toHaveLength(logged.length);
    expect(firewall.stderr).toContain(` ${logged.length} dropped`);
  });

  test('a stalled reader loses counted events, and a full disk stops nothing', async () => {
    const { box: firewallHost, client, server, firewall } = await startPair({ args: ['--dropped', '/dev/full'] });
    await server.serve(80);
    (await firewallHost.startTapwall('observe', '-o', 'json').waitForOutput(/observing/)).child.kill('SIGSTOP');
    sendFlood(client, 100_000);
    await waitUntil(() => getStatus().counters.eventsLost > 0);
    await firewall.waitForOutput(/no space left.*logging resumes/);
    expect(await probeServer(client, 80)).toEqual(['ok']);
  });

  test.each([
    ['a FIFO', '--flows "$0"'],
    ['a FIFO of dropped frames', '--dropped "$0"'],
    ['standard output', '--flows - > "$0"'],
    ['standard output and error', '--flows - > "$0" 2>&1'],
    ['a socket', '--dropped -'],
  ])('SIGTERM stops it while %s is stalled', async (_, redirection) => {
    const fifo = createTempPath('fifo');
    execFileSync('mkfifo', [fifo]);
    const reader = openSync(fifo, constants.O_RDONLY | constants.O_NONBLOCK);
    onTestFinished(() => closeSync(reader));
    const { box: firewallHost, client, firewall, manifests } = await startPair({ kind: 'iface' });
    await firewall.stop();
    const run = ['run', '-f', manifests, '--port', 'iface:to-c', '--port', 'iface:to-s'];
    const { child } = firewallHost.start('sh', '-c', `exec "$@" ${redirection}`, fifo, ...TAPWALL, ...run);
    child.stdout.pause();
    await waitUntil(() => runTapwall(['status']).status === 0);
    await waitUntil(() => {
      sendFlood(client, 2000);
      return listLogErrors().includes('its reader has stalled');
    });
    child.kill('SIGTERM');
    await waitUntil(() => child.exitCode === 0);
  });

  test('a FIFO is written whenever it has a reader, and each reader gets a capture from its header on', async () => {
    const fifo = createTempPath('fifo');
    execFileSync('mkfifo', [fifo]);
    const { box: firewallHost, client } = await startPair({ args: ['--dropped', fifo] });
    for (let readers = 0; readers < 2; readers++) {
      await waitUntil(() => {
        sendFlood(client, 1);
        return listLogErrors().includes('nothing is reading it');
      });
      const copy = createTempPath('copy.pcap', '');
      const reader = firewallHost.start('sh', '-c', 'exec cat "$0" > "$1"', fifo, copy);
      await waitUntil(() => statSync(copy).size > 24 && listLogErrors().length === 0);
      await reader.stop();
      expectValidCapture(readFileSync(copy));
    }
  });

  test.each(['another file is deleted', 'the logs are emptied', 'the logs are deleted', 'the firewall stops'])(
    'a full disk shows in status and leaves no partial record, until %s',
    async (ending) => {
      const disk = createTempPath('disk');
      mkdirSync(disk);
      // The small disk exists only in this process's mount namespace, and is reached through its root.
      const holder = await network
        .createHost()
        .start('sh', '-c', 'mount -t tmpfs -o size=8m none "$0" && echo mounted && exec sleep 600', disk)
        .waitForOutput(/mounted/);
      const [flows, dropped, filler] = ['flows', 'dropped', 'filler'].map(
        (name) => `/proc/${holder.child.pid}/root${disk}/${name}`,
      );
      const isOwnSpace = ending.startsWith('the logs');
      writeFileSync(filler, Buffer.alloc(isOwnSpace ? 0 : 7 << 20));
      const {
        box: firewallHost,
        client,
        firewall,
      } = await startPair({
        args: ['--flows', flows, '--dropped', dropped, '--metrics', '9464'],
      });
      // Losses from before the disk filled are told in the old file, so some must come after.
      for (let round = 0; round < 2; round++) {
        const before = getStatus().logs.map(({ eventsLost }) => eventsLost);
        await waitUntil(() => {
          sendFlood(client, 2000);
          return getStatus().logs.every(
            ({ error, eventsLost }, i) => error === 'no space left on device' && eventsLost > before[i],
          );
        });
      }
      expect(runTapwall(['status']).stdout).toMatch(/flows is failing: no space left on device; [\d,]+ events? lost/);
      expect(firewallHost.runScript("curl -s --noproxy '*' 127.0.0.1:9464/metrics")).toMatch(
        /tapwall_log_failing.*dropped"} 1/,
      );
      if (ending !== 'the firewall stops') {
        for (const path of isOwnSpace ? [flows, dropped] : [filler])
          ending.endsWith('emptied') ? truncateSync(path) : rmSync(path);
        await waitUntil(() => listLogErrors().length === 0);
      }
      expect(await firewall.stop()).toBe(0);

      const capture = readFileSync(dropped);
      expectValidCapture(capture);
      const lines = readFileSync(flows, 'utf8')
        .split(/(?<=\n)/)
        .map((line) => JSON.parse(line));
      expect(lines.some((line) => line.lost_events) || ending === 'the firewall stops').toBe(true);
      const said = (pattern) => Number(pattern.exec(firewall.stderr)[1].replaceAll(',', ''));
      if (!isOwnSpace)
        expect(parsePcap(capture).length + said(/dropped: ([\d,]+) events? lost/)).toBeGreaterThanOrEqual(
          said(/([\d,]+) dropped/),
        );
    },
  );

  test.skipIf(!hasLibpcapBinding())('monitor gives the same verdicts, and blocks nothing', async () => {
    const { client, server } = await startPair({ args: ['--enable-policy', 'never'] });
    await server.serve(80, 81);
    const monitor = await server
      .startTapwall(
        'monitor',
        'eth0',
        `tcp and host ${CLIENT[4]}`,
        '-f',
        createTempPath('p.yaml', formatAllowPolicy(80)),
      )
      .waitForOutput(/ready/);
    expect(await probeServer(client, 80, 81)).toEqual(['ok', 'ok']);
    await monitor.waitForOutput(/t\/server:80 FORWARDED/);
    await monitor.waitForOutput(/t\/server:81 -> t\/client:\d+ DROPPED/);
    expect([await monitor.stop('SIGINT'), monitor.stderr]).toEqual([
      0,
      expect.stringMatching(/t\/client +t\/server +81\/TCP/),
    ]);
  });

  test.skipIf(!hasLibpcapBinding())('monitor warns that its connection table was full', async () => {
    const host = network.createHost();
    const monitor = await host
      .startTapwall('monitor', 'lo', 'tcp', '--max-flows', '16', '-f', createTempPath('p.yaml', formatAllowPolicy(80)))
      .waitForOutput(/ready/);
    // Established connections are never evicted.
    const script = `import socket
servers = [socket.create_server(('127.0.0.1', port)) for port in range(5000, 5032)]
clients = [socket.create_connection(server.getsockname()) for server in servers]`;
    host.runScript(`python3 -c "${script}"`);
    await monitor.waitForOutput(/127.0.0.1:5031 /);
    await monitor.stop('SIGINT');
    expect(monitor.stderr).toMatch(/warning: .*the connection table was full/);
  });

  test.skipIf(!hasLibpcapBinding())("monitor evaluates a frame that is longer than libpcap's copy of it", async () => {
    const host = network.createHost();
    const monitor = await host
      .startTapwall('monitor', 'lo', 'udp', '-f', createTempPath('p.yaml', formatAllowPolicy(80)))
      .waitForOutput(/ready/);
    host.runScript(
      `python3 -c "import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(bytes(65507), ('127.0.0.1', 9))"`,
    );
    expect((await monitor.waitForOutput(/FORWARDED|DROPPED/)).stdout).toMatch(/127.0.0.1:9 FORWARDED/);
  });
});
