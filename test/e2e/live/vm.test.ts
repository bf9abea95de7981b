import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import {
  AS_NOBODY,
  createTempPath,
  createUnprivilegedCopy,
  hasRequirements,
  runTapwall,
} from '../../support/environment.ts';
import { buildQemuOptions, hasKernel } from '../../support/guest.ts';
import { STREAM_SCRIPT, TAPWALL, waitUntil } from '../../support/network.ts';
import { network } from './rig.ts';

const [gateway, run, guest, runVhost, vhostGuest] = [
  ...readFileSync('docs/vms.md', 'utf8').matchAll(/```sh\n(.*?)```/gs),
].map(([, block]) => block);

describe.skipIf(!hasRequirements('root', 'ip', 'nft', 'dnsmasq', 'busybox', 'qemu-system-x86_64') || !hasKernel())(
  'the recipe for VMs',
  () => {
    test('gives a real guest addresses and its domains, and a download outlives a restart and a crash', async () => {
      const [firewallHost, far] = [network.createHost(), network.createHost()];
      far.createVeth('uplink', firewallHost).configure(['203.0.113.9/24', '203.0.113.10/24', '2001:db8::9/64']);
      firewallHost.runScript(
        'ip address add 203.0.113.1/24 dev uplink; ip address add 2001:db8::1/64 dev uplink nodad',
      );
      const server = await far.start(process.execPath, STREAM_SCRIPT, 'serve', '80').waitForOutput(/ready/);
      const records = ['files.example.com,203.0.113.9', 'six.example.com,2001:db8::9', 'elsewhere.test,203.0.113.10'];
      const files = `-C /dev/null -R -h -u root -x ${createTempPath('pid')} -l ${createTempPath('leases')}`;
      firewallHost.runScript(
        gateway.replace(
          'dnsmasq',
          `dnsmasq ${files} ${records.map((record) => `--host-record=${record}`).join(' ')} --local=/example.com/`,
        ),
      );
      const command = `exec ${run.replace('tapwall', TAPWALL.join(' ')).replace('/var/lib/tapwall', createTempPath('state'))}`;
      const start = () => firewallHost.start('sh', '-c', command).waitForOutput(/ready/);
      let firewall = await start();
      const vm = firewallHost.start(
        'env',
        `GUEST=${buildQemuOptions()}`,
        'sh',
        '-ec',
        guest.replace('tapwall', TAPWALL.join(' ')),
      );
      const type = (line) => vm.child.stdin.write(`${line}\n`);
      await vm.waitForOutput(/Linux version/);
      await vm.waitForOutput(/job control/);
      type(
        'udhcpc -q -s /on-lease; until ip address | grep "fd76.*global" | grep -v tentative; do sleep 1; done; echo has  addresses',
      );
      await vm.waitForOutput(/has addresses/);
      const listPorts = () => runTapwall(['port', 'list', '-o', 'json']).json();
      expect(listPorts()[1].addresses.sort()).toEqual([
        expect.stringMatching(/^192\.168\.76\./),
        'fd76::5054:ff:fe00:10',
      ]);

      type('wget -qO- http://elsewhere.test; timeout 2 wget -qO- http://203.0.113.10; echo tried  both');
      await vm.waitForOutput(/tried both/);
      type('for name in files six; do wget -qO- http://$name.example.com | wc -c | sed "s/^/total /" & done');
      await server.waitForOutput(/request from/, 2);
      expect(server.stdout.match(/from .*/g).sort()).toEqual(['from 2001:db8::1', 'from ::ffff:203.0.113.1']);
      const before = listPorts();
      for (const signal of ['SIGTERM', 'SIGKILL']) {
        server.child.stdin.write('100000\n');
        await sleep(500);
        await firewall.stop(signal);
        server.child.stdin.write('100000\n');
        firewall = await start();
      }
      server.child.stdin.write('100000\n0\n');
      await vm.waitForOutput(/total 500000/, 2);
      expect(listPorts().map(({ addresses }) => addresses)).toEqual(before.map(({ addresses }) => addresses));
      expect(runTapwall(['names']).stdout).toMatch(/files\.example\.com +203\.0\.113\.9 .* ci\/runner/);
      const verdicts = ['203.0.113.9', '203.0.113.10'].map(
        (address) => runTapwall(['check', 'ci/runner', address, '443']).status,
      );
      expect(verdicts).toEqual([0, 1]);
      expect(runTapwall(['port', 'delete', 'vm0']).status).toBe(0);
      await waitUntil(() => runTapwall(['names', '-o', 'json']).json().length === 0);
      expect(runTapwall(['connections', '-o', 'json']).json()).toEqual([]);
    }, 180_000);
  },
);

describe.skipIf(!hasRequirements('root', 'ip', 'setpriv', 'python3', 'busybox', 'qemu-system-x86_64') || !hasKernel())(
  'a real guest on a vhost-user port',
  () => {
    const createConsoleWriter = (vm) => async (line, done) => {
      vm.child.stdin.write(`${line}\n`);
      await vm.waitForOutput(done);
    };
    const bootGuest = async (start, address, script = vhostGuest) => {
      const vm = await start('sh', '-c', `exec ${script}`).waitForOutput(/Linux version/);
      await vm.waitForOutput(/job control/);
      await createConsoleWriter(vm)(`ip address add ${address}/24 dev eth0; echo is  up`, /is up/);
      return vm;
    };

    test('is allowed, dropped and rejected with no privilege, and reconnects', async () => {
      const [firewallHost, directory] = [network.createHost(), createUnprivilegedCopy()];
      const options = buildQemuOptions(directory);
      const start = (...command) =>
        firewallHost.start(
          ...AS_NOBODY,
          'env',
          '-C',
          directory,
          `GUEST=${options}`,
          `TAPWALL_RUNTIME_DIR=${directory}/run`,
          ...command,
        );
      const command = `exec ${runVhost.trim().replace('tapwall', `${directory}/node dist/tapwall.cjs`)}`;
      const first = await start('sh', '-c', command).waitForOutput(/ready/);
      const db = await bootGuest(start, '10.0.0.12', vhostGuest.replace('api.sock', 'db.sock').replace(':11', ':12'));
      const api = await bootGuest(start, '10.0.0.11');
      await createConsoleWriter(db)(
        'echo rows > index.html; httpd -p 5432; httpd -p 80; echo is  serving',
        /is serving/,
      );
      const type = createConsoleWriter(api);
      await type('wget -qO- 10.0.0.12:5432', /rows/);
      await type('timeout 2 wget -qO- 10.0.0.12:80; echo status $?', /status 143/);

      await first.stop('SIGKILL');
      await start('sh', '-c', `${command} --policy-deny-response icmp`).waitForOutput(/has a guest/, 2);
      await type('wget -qO- 10.0.0.12:80', /No route to host/);
      await type('echo again $(wget -qO- 10.0.0.12:5432)', /again rows/);
      expect(api.stdout.match(/rows/g)).toHaveLength(2);
    }, 180_000);

    test.each([
      ['with offloads, and memory above 4 GiB', (script) => script.replace('-m 256', '-m 5G').replace('256M', '5G')],
      [
        'that takes no offloads',
        (script) =>
          script.replace(
            'rx_queue',
            'guest_csum=off,guest_tso4=off,guest_tso6=off,guest_ecn=off,mrg_rxbuf=off,rx_queue',
          ),
      ],
    ])(
      '%s exchanges a large file with a TAP peer',
      async (_, edit) => {
        const [firewallHost, peer, socket, directory] = [
          network.createHost(),
          network.createHost(),
          createTempPath('api.sock'),
          createTempPath('files'),
        ];
        await firewallHost
          .startTapwall(
            'run',
            '-f',
            'examples/shop',
            '--port',
            `vhost:${socket},endpoint=shop/api`,
            '--port',
            'tap:db,endpoint=shop/db',
          )
          .waitForOutput(/ready/);
        peer.moveDevice('db', firewallHost).configure(['10.0.0.12/24']);
        const sum = peer
          .runScript(`mkdir ${directory}; head -c 20000000 /dev/urandom | tee ${directory}/big | md5sum`)
          .slice(0, 32);
        const exchange = `nc -l -p 5432 < ${directory}/big > /dev/null; nc -l -p 5432 -e md5sum`.replaceAll(
          'nc ',
          'busybox nc ',
        );
        peer.start('sh', '-c', exchange);
        const vm = await bootGuest(
          (...command) => firewallHost.start('env', `GUEST=${buildQemuOptions()}`, ...command),
          '10.0.0.11',
          edit(vhostGuest).replace('api.sock', socket),
        );
        await createConsoleWriter(vm)('nc 10.0.0.12 5432 -e sh -c "cat > big"; md5sum big', /[\da-f]{32} +big/);
        await createConsoleWriter(vm)('sleep 1; nc 10.0.0.12 5432 < big', /[\da-f]{32} +-/);
        expect(vm.stdout.match(new RegExp(sum, 'g'))).toHaveLength(2);
      },
      180_000,
    );
  },
);
