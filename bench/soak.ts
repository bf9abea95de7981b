import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { getPodIpv4, getPodName } from './cluster.ts';
import { runInNetwork } from './live.ts';
import { computeMedian, printComparison, printHeading, printMeasurement } from './measure.ts';
import { CLIENT, createTapwallTestbed, PORT, SERVER } from './testbeds.ts';

const DURATION_SECONDS = Number(process.env.SOAK_SECONDS ?? 600);
const STEP_SECONDS = 2;

/** Sends SYNs to an allowed port, to fill the connection table, and non-initial fragments with no first fragment. */
const FLOOD_SCRIPT = `
import random, socket, struct, time
raw = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
def send_packet(target, offset, payload):
    header = struct.pack("!BBHHHBBH", 0x45, 0, 0, random.getrandbits(16), offset, 64, 6, 0)
    raw.sendto(header + socket.inet_aton("${CLIENT}") + socket.inet_aton(target) + payload, (target, 0))
deadline = time.time() + ${DURATION_SECONDS}
while time.time() < deadline:
    for _ in range(100):
        send_packet("${SERVER}", 0, struct.pack("!HHIIHHI", random.randrange(1, 32768), ${PORT}, random.getrandbits(32), 0, 0x5002, 1000, 0))
        send_packet("${SERVER}", 0x2000 | random.randrange(4, 4000), bytes(512))
    time.sleep(0.01)`;

const ECHO_CLIENT_SCRIPT = `
import socket, time
connections = [socket.create_connection(("${SERVER}", ${PORT}), 30) for _ in range(50)]
print("ready", flush=True)
deadline = time.time() + ${DURATION_SECONDS}
while time.time() < deadline:
    for connection in connections:
        connection.sendall(b"x")
        assert connection.recv(1) == b"x"
    time.sleep(0.5)`;

/** Throws if an established connection breaks. */
export function benchSoak(): Promise<void> {
  return runInNetwork(async (network) => {
    printHeading(`Soak, ${DURATION_SECONDS} s`);
    const options = ['--max-flows', '16384', '--port', `tap:flap,endpoint=${getPodName(3)}`];
    const { firewallHost, client, server, pid } = await createTapwallTestbed(network, 'iface', { options });
    const flappingHost = network
      .createHost()
      .moveDevice('flap', firewallHost)
      .configure([getPodIpv4(3)]);
    await server.serve(PORT);
    const echoClient = await client.start('python3', '-c', ECHO_CLIENT_SCRIPT).waitForOutput(/ready/);
    const flood = client.start('python3', '-c', FLOOD_SCRIPT);
    const megabytes: number[] = [];
    for (let step = 0; step < DURATION_SECONDS / STEP_SECONDS; step++) {
      process.kill(pid!, 'SIGHUP');
      flappingHost.runScript(`ip link set eth0 ${step % 2 ? 'up' : 'down'}`);
      await sleep(STEP_SECONDS * 1000);
      megabytes.push(Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))![1]) / 1024);
    }
    for (const child of [echoClient, flood]) if ((await child.exitCode) !== 0) throw new Error(child.stderr);
    const statusProcess = firewallHost.startTapwall('status', '-o', 'json');
    await statusProcess.exitCode;
    const { counters, reloads } = JSON.parse(statusProcess.stdout);
    const windowLength = megabytes.length / 5;
    printMeasurement('frames, with all 50 connections surviving', 'million', counters.frames / 1e6);
    printMeasurement('reloads, and as many link changes', '', reloads.succeeded);
    printComparison(
      'memory in the last fifth',
      'MB',
      computeMedian(megabytes.slice(-windowLength)),
      'the second fifth',
      computeMedian(megabytes.slice(windowLength, 2 * windowLength)),
      { atMost: 1.1 },
    );
  });
}
