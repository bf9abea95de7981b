import { readFileSync, writeFileSync } from 'node:fs';
import { afterAll, describe, expect, test } from 'vitest';
import { hasRequirements } from '../../support/environment.ts';
import { createLabUser } from '../../support/lab-user.ts';
import { Network } from '../../support/network.ts';

const network = new Network();
afterAll(() => network.remove());

/** CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, NET_BIND_SERVICE and NET_RAW. */
const EXPECTED_CAPABILITIES = '00000000000024fb';

describe.skipIf(!hasRequirements('root', 'ip', 'ping')).each(['root', 'nobody'])(
  'a job in a lab that %s started',
  (user) => {
    function startLab() {
      const machine = network.createHost();
      const lab = createLabUser(user, machine);
      lab.up('-f', 'examples/shop/pods.yaml', '--socket', 'control.sock');
      return { machine, lab, runScript: (script) => lab.exec('web', 'sh', '-c', script) };
    }

    test('has no capability over a network or another namespace', () => {
      const { machine, runScript } = startLab();
      for (const set of ['Prm', 'Bnd'])
        expect(runScript('cat /proc/self/status').stdout).toContain(`Cap${set}:\t${EXPECTED_CAPABILITIES}`);
      machine.runScript('ip link add eth0 type veth peer name eth1');
      expect(runScript(`ip link add mv0 link-netns ${machine.name} link eth0 type macvlan`).status).not.toBe(0);
      expect(runScript('ip link set eth0 down').stderr).toContain('not permitted');
      expect(runScript('find /proc/sys/kernel/core_pattern /sys/kernel -type f -writable').stdout).toBe('');
    });

    test("cannot access the lab's processes or sockets", () => {
      const { lab, runScript } = startLab();
      expect(runScript('cat /proc/[0-9]*/cmdline').stdout).not.toContain('tapwall');
      expect(runScript('ls /proc/1/root/ || readlink /proc/1/ns/net').stdout).toBe('');
      expect(runScript('ls -A run').stdout).toBe('');
      const statusArguments = ['status', '--socket', 'control.sock'];
      expect(lab.tapwall(...statusArguments).status).toBe(0);
      expect(lab.exec('web', './node', 'dist/tapwall.cjs', ...statusArguments).status).toBe(2);
    });

    test("binds a low port, pings, uses the user's files and leaves a daemon running", async () => {
      const { lab, runScript } = startLab();
      await lab.serve('api', 80);
      expect(lab.probe('web', ['tcp', 'api', 80])).toEqual(['ok']);
      expect(runScript('ping -c 1 -W 2 api').status).toBe(0);
      writeFileSync(`${lab.home}/input`, 'text');
      runScript('cp input output; sleep 30 >/dev/null 2>&1 & echo $! >pid');
      expect(readFileSync(`${lab.home}/output`, 'utf8')).toBe('text');
      expect(runScript('kill "$(cat pid)"').status).toBe(0);
    });
  },
);
