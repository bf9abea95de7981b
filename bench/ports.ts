import { sendRequest } from '../src/cli/control.ts';
import { generateCluster, getPodName, writeManifests } from './cluster.ts';
import { measureCpuPercent, runInNetwork } from './live.ts';
import { computeMedian, getTempPath, printHeading, printMeasurement, timeCall } from './measure.ts';

const INITIAL_PORT_COUNT = 500;
const ADDED_PORT_COUNT = 40;

export function benchPorts(): Promise<void> {
  return runInNetwork(async (network) => {
    printHeading(`Ports at run time, ${INITIAL_PORT_COUNT} in use`);
    const [firewallHost, peerHost] = [network.createHost(), network.createHost()];
    const indexes = Array.from({ length: INITIAL_PORT_COUNT + ADDED_PORT_COUNT }, (_, i) => i);
    const links = indexes.map((i) => `link add name vm${i} type veth peer name eth${i} netns ${peerHost.name}`);
    firewallHost.runScript(`ip -batch - <<END\n${links.join('\n')}\nEND`);
    const manifests = writeManifests('ports.yaml', generateCluster({ pods: 600, apps: 600, policies: 300 }).objects);
    const specs = indexes.map((i) => `iface:vm${i},endpoint=${getPodName(i + 1)}`);
    const socket = getTempPath('ports.sock');
    const ports = specs.slice(0, INITIAL_PORT_COUNT).flatMap((spec) => ['--port', spec]);
    const firewall = await firewallHost
      .startTapwall('run', '-f', manifests, '--socket', socket, ...ports)
      .waitForOutput(/ready/);
    const timePortAdds = async (portSpecs: string[]): Promise<number> => {
      const times: number[] = [];
      for (const port of portSpecs) times.push(await timeCall(() => sendRequest({ socket }, 'port/add', { port })));
      return computeMedian(times) * 1000;
    };
    printMeasurement(
      'adding an `iface:` port',
      'ms',
      await timePortAdds(specs.slice(INITIAL_PORT_COUNT, -ADDED_PORT_COUNT / 2)),
      { atMost: 50 },
    );
    const withAddress = specs.slice(-ADDED_PORT_COUNT / 2).map((spec, i) => `${spec},ip=10.200.0.${i + 1}`);
    printMeasurement('the same with `ip=`, which compiles 300 policies again', 'ms', await timePortAdds(withAddress), {
      atMost: 50,
    });
    printMeasurement('CPU when idle', '% of a core', await measureCpuPercent(firewall.child.pid!));
  });
}
