import { type ChildProcessWithoutNullStreams, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

// Hosts in network namespaces with no route out, for tests and benchmarks. The firewall has a dedicated namespace, so the
// machine's interfaces are never modified.

const CLI = resolve('dist/tapwall.cjs');
// Separates the control sockets of test firewalls from those of the user's firewalls.
export const RUNTIME_DIRECTORY = mkdtempSync(join(tmpdir(), 'tapwall-run-'));
process.env.TAPWALL_RUNTIME_DIR = RUNTIME_DIRECTORY;
// For benchmarks. Vitest terminates its workers without this event, so setup.ts does the same for tests.
process.on('exit', () => rmSync(RUNTIME_DIRECTORY, { recursive: true, force: true }));
export const PEER_SCRIPT = resolve('test/support/peer.js');
export const STREAM_SCRIPT = resolve('test/support/stream.js');
/** Set by scripts/asan.sh. */
const SANITIZER = process.env.TAPWALL_TEST_PRELOAD ? ['env', `LD_PRELOAD=${process.env.TAPWALL_TEST_PRELOAD}`] : [];
export const TAPWALL = [...SANITIZER, process.execPath, CLI];
let namespaceCount = 0;

export async function waitUntil<T>(
  condition: () => T | Promise<T>,
  formatCondition: () => string = () => String(condition),
): Promise<NonNullable<T>> {
  for (const deadline = Date.now() + 30_000; Date.now() < deadline; await sleep(10)) {
    const value = await condition();
    if (value) return value;
  }
  throw new Error(`timed out waiting for: ${formatCondition()}`);
}

export class Process {
  readonly child: ChildProcessWithoutNullStreams;
  readonly exitCode: Promise<number | null>;
  stdout = '';
  stderr = '';

  constructor(command: string[]) {
    this.child = spawn(command[0]!, command.slice(1));
    this.child.stdout.on('data', (chunk) => (this.stdout += chunk));
    this.child.stderr.on('data', (chunk) => (this.stderr += chunk));
    this.exitCode = once(this.child, 'close').then(([code]) => code);
  }

  async waitForOutput(pattern: RegExp, minMatchCount = 1): Promise<this> {
    const hasMatched = (): boolean =>
      ((this.stdout + this.stderr).match(new RegExp(pattern, 'g'))?.length ?? 0) >= minMatchCount;
    const formatFailure = (): string =>
      `${pattern} from ${this.child.spawnargs.join(' ')}\n${this.stdout}${this.stderr}`;
    await Promise.race([waitUntil(hasMatched, formatFailure), this.exitCode]);
    if (!hasMatched()) throw new Error(`exited without ${formatFailure()}`);
    return this;
  }

  stop(signal: NodeJS.Signals = 'SIGTERM'): Promise<number | null> {
    this.child.kill(signal);
    return this.exitCode;
  }
}

export class Host {
  readonly name = `tapwall-${process.pid}-${namespaceCount++}`;
  private readonly processes: Process[] = [];

  constructor() {
    execFileSync('ip', ['netns', 'add', this.name]);
    this.runScript('ip link set lo up');
  }

  runScript(script: string): string {
    return execFileSync('ip', ['netns', 'exec', this.name, 'sh', '-ec', script], {
      encoding: 'utf8',
      timeout: 120_000,
      stdio: 'pipe',
    });
  }

  start(...command: string[]): Process {
    this.processes.push(new Process(['ip', 'netns', 'exec', this.name, ...command]));
    return this.processes.at(-1)!;
  }

  async run(...command: string[]): Promise<{ status: number | null; stdout: string; stderr: string }> {
    const process = this.start(...command);
    return { status: await process.exitCode, stdout: process.stdout, stderr: process.stderr };
  }

  startTapwall(...args: string[]): Process {
    return this.start(...TAPWALL, ...args);
  }

  /** Brings eth0 up with these addresses and every destination on the link. */
  configure(addresses: string[], mac?: string): this {
    const addressCommands = addresses.map(
      (address) => `ip address add ${address} dev eth0 ${address.includes(':') ? 'nodad' : ''}`,
    );
    const sysctlCommand = 'sysctl -qw net.ipv6.conf.eth0.accept_dad=0 net.ipv6.conf.eth0.router_solicitations=0';
    this.runScript(
      [
        sysctlCommand,
        `ip link set eth0 ${mac ? `address ${mac}` : ''} up`,
        ...addressCommands,
        'ip route add default dev eth0',
        'ip -6 route add default dev eth0',
      ].join('\n'),
    );
    return this;
  }

  /** Moves `device` from `owner` into this namespace, as eth0. */
  moveDevice(device: string, owner: Host): this {
    owner.runScript(`ip link set ${device} netns ${this.name}`);
    this.runScript(`ip link set ${device} name eth0`);
    return this;
  }

  /** Creates a veth pair with eth0 in this namespace and `device` in `peer`. */
  createVeth(device: string, peer: Host): this {
    peer.runScript(
      `ip link add name ${device} type veth peer name eth0 netns ${this.name}; ip link set dev ${device} up`,
    );
    return this;
  }

  serve(...ports: number[]): Promise<Process> {
    return this.start(process.execPath, PEER_SCRIPT, 'serve', ...ports.map(String)).waitForOutput(/ready/);
  }

  /** For each [protocol, address, port]: `ok`, `timeout` or an error code. */
  async probe(...targets: [string, string, number][]): Promise<string[]> {
    return JSON.parse((await this.run(process.execPath, PEER_SCRIPT, 'probe', JSON.stringify(targets))).stdout);
  }

  /** Raw access to a device. Frames are sent with the offloads in `virtio`. */
  async openRawSocket(
    device = 'eth0',
    virtio = Buffer.alloc(10),
  ): Promise<{ send(...frames: Buffer[]): void; getReceivedFrames(): Buffer[] }> {
    const helper = await this.start('python3', resolve('test/support/raw-socket.py'), device).waitForOutput(/ready/);
    return {
      send: (...frames) =>
        void helper.child.stdin.write(
          frames.map((frame) => `${virtio.toString('hex')}${frame.toString('hex')}\n`).join(''),
        ),
      getReceivedFrames: () =>
        helper.stdout
          .split('\n')
          .slice(1, -1)
          .map((line) => Buffer.from(line, 'hex')),
    };
  }

  async remove(): Promise<void> {
    // Children that a process forked hold its pipes open, and are found by their namespace.
    const pids = execFileSync('ip', ['netns', 'pids', this.name], { encoding: 'utf8' }).split('\n').filter(Boolean);
    if (pids.length > 0) spawn('kill', ['-KILL', ...pids]);
    await Promise.all(this.processes.map((process) => process.stop('SIGKILL')));
    execFileSync('ip', ['netns', 'delete', this.name]);
  }
}

export class Network {
  private readonly hosts: Host[] = [];

  createHost(): Host {
    this.hosts.push(new Host());
    return this.hosts.at(-1)!;
  }

  async remove(): Promise<void> {
    await Promise.all(this.hosts.splice(0).map((host) => host.remove()));
    // Removes only killed firewalls' sockets, because `lab down` needs the lab's directory.
    for (const name of readdirSync(RUNTIME_DIRECTORY))
      if (name.endsWith('.sock')) rmSync(join(RUNTIME_DIRECTORY, name));
  }
}
