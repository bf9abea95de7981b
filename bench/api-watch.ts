import { setTimeout as sleep } from 'node:timers/promises';
import { ApiServer } from '../test/support/api-server.ts';
import { getPodName } from './cluster.ts';
import { runInNetwork } from './live.ts';
import { computeMedian, getTempPath, printComparison, printHeading, printMeasurement } from './measure.ts';
import { createTestbed, PORT, SERVER } from './testbeds.ts';

const SENDER_SCRIPT = `
import socket, time
out = socket.socket(type=socket.SOCK_DGRAM)
for _ in range(120000):
    out.sendto(b"x", ("${SERVER}", ${PORT}))
    time.sleep(0.001)`;

const RECEIVER_SCRIPT = `
import socket, time
listener = socket.socket(type=socket.SOCK_DGRAM)
listener.bind(("", ${PORT}))
while listener.recv(1):
    print(time.time() * 1000, flush=True)`;

/** Sends a datagram every millisecond. The arrival times measure policy propagation delay and forwarding pauses. */
export function benchApiWatch(): Promise<void> {
  return runInNetwork(async (network) => {
    printHeading('Following an API server, 1,000 pods');
    let runOperatorTask = async (_task: string): Promise<string> => '';
    const { client, server } = await createTestbed(network, 'tap', async (firewallHost) => {
      firewallHost.runScript('ip address add 192.0.2.100/32 dev lo');
      const api = await ApiServer.start(firewallHost, '192.0.2.100', getTempPath('api'));
      runOperatorTask = async (task) => {
        const { status, stdout, stderr } = await firewallHost.run(
          process.execPath,
          'build/bench/operator.cjs',
          task,
          api.writeKubeconfig('admin'),
        );
        if (status !== 0) throw new Error(stderr);
        return stdout;
      };
      await runOperatorTask('populateCluster');
      const ports = ['--port', `tap:ta,endpoint=${getPodName(1)}`, '--port', `tap:tb,endpoint=${getPodName(2)}`];
      return (
        await firewallHost
          .startTapwall('run', '--kubeconfig', api.writeKubeconfig('tapwall'), ...ports)
          .waitForOutput(/ready/)
      ).child.pid;
    });
    const receiver = server.start('python3', '-c', RECEIVER_SCRIPT);
    client.start('python3', '-c', SENDER_SCRIPT);
    await receiver.waitForOutput(/\d/);
    const parseNumbers = (text: string): number[] => text.trim().split('\n').map(Number);

    const requestTimes = parseNumbers(await runOperatorTask('togglePolicy'));
    const arrivals = parseNumbers(receiver.stdout);
    const delays = requestTimes.map((time) => arrivals.find((arrival) => arrival > time)! - time);
    printMeasurement('from the request to the API server until enforced', 'ms', computeMedian(delays), { atMost: 100 });

    const measureLongestPause = async (runWorkload: () => Promise<unknown>): Promise<number> => {
      receiver.stdout = '';
      await runWorkload();
      const times = parseNumbers(receiver.stdout);
      return Math.max(...times.slice(1).map((time, i) => time - times[i]!));
    };
    const idlePause = await measureLongestPause(() => sleep(5000));
    printComparison(
      'longest pause in forwarding, 100 pod changes a second',
      'ms',
      await measureLongestPause(() => runOperatorTask('relabelPods')),
      'at rest',
      idlePause,
    );
  });
}
