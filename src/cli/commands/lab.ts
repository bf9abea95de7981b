import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import { dirname, resolve as resolvePath } from 'node:path';
import { createInterface } from 'node:readline';
import { json } from 'node:stream/consumers';
import { spawnInHost } from '../../lab/exec.ts';
import { LabDirectory } from '../../lab/lab-directory.ts';
import { findFirewallPid, startLab, startUplink, stopLab } from '../../lab/lifecycle.ts';
import type { LiveFlags } from '../options.ts';
import { EXIT_SUCCESS, formatColumns, logToStderr, printResult } from '../terminal.ts';

type Flags = LiveFlags & { readonly name: string; readonly outside?: string[]; readonly uplink?: boolean };

const LAB_COMMAND = [process.execPath, process.argv[1]!, 'lab'];

export async function runLabUpCommand(flags: Flags): Promise<number> {
  const directory = new LabDirectory(flags.name);
  const standardInput = flags.filename?.includes('-')
    ? (await (await import('../../manifests/sources/sources.ts')).readSource('-')).text
    : undefined;
  // The API server is unreachable from the lab's network namespace, so pass a snapshot.
  const informer = flags.kubeconfig
    ? await (await import('../../policy/load.ts')).createInformer(flags.kubeconfig, flags.context)
    : undefined;
  const cluster = informer && JSON.stringify({ kind: 'List', items: await informer.sync() });
  const request = JSON.stringify({
    flags: { ...flags, kubeconfig: undefined, context: undefined },
    standardInput,
    cluster,
    root: dirname(directory.path),
  });
  const hosts = await startLab(directory, [...LAB_COMMAND, 'serve'], request);
  if (flags.uplink) await startUplink(directory, [...LAB_COMMAND, 'uplink', flags.name]);
  const [socket, pid] = [flags.socket ?? directory.socket, findFirewallPid(directory)];
  printResult(
    flags.output,
    { hosts: hosts.map(({ names: [name], addresses }) => ({ name, addresses })), socket, pid },
    (lab) => [
      ...formatColumns([
        ['HOST', 'ADDRESSES'],
        ...lab.hosts.map(({ name, addresses }) => [name!, addresses.join(' ')]),
      ]),
      `ready: try "tapwall lab exec ${flags.name === 'default' ? '' : `--name ${flags.name} `}${lab.hosts[0]!.name} -- COMMAND"`,
    ],
  );
  logToStderr(`The firewall is process ${pid}, and its log is ${directory.getPath('log')}`);
  return EXIT_SUCCESS;
}

/** The lab's main process, which `lab up` starts in new namespaces. */
export async function runLabServeCommand(): Promise<number> {
  const {
    flags: requestFlags,
    standardInput,
    cluster,
    root,
  } = (await json(process.stdin)) as { flags: Flags; standardInput?: string; cluster?: string; root: string };
  const directory = new LabDirectory(requestFlags.name, root);
  if (standardInput !== undefined) writeFileSync(directory.getPath('stdin.yaml'), standardInput);
  const filename = (requestFlags.filename ?? []).map((path) => (path === '-' ? directory.getPath('stdin.yaml') : path));
  if (cluster !== undefined) {
    filename.push(directory.getPath('cluster.json'));
    writeFileSync(filename.at(-1)!, cluster);
  }
  const flags = { ...requestFlags, filename, socket: requestFlags.socket ?? directory.socket, state: false as const };
  writeFileSync(directory.getPath('firewall.json'), JSON.stringify({ socket: resolvePath(flags.socket) }));
  const [{ buildLoadOptions }, { planLab }, { Lab }, { synthesizeDnsPod }, { UPLINK_PORT }, { FileSource }, service] =
    await Promise.all([
      import('../manifests.ts'),
      import('../../lab/plan.ts'),
      import('../../lab/lab.ts'),
      import('../../lab/dns-servers.ts'),
      import('../../lab/uplink.ts'),
      import('../../daemon/file-source.ts'),
      import('../firewall-service.ts'),
    ]);
  const loadOptions = { ...buildLoadOptions(flags), createExtraManifests: synthesizeDnsPod };
  const options = {
    externalSpecs: flags.outside ?? [],
    hasUplink: !!flags.uplink,
    resolverCommand: [...LAB_COMMAND, 'resolve'],
  };
  const plan = planLab((await new FileSource(loadOptions).read()).manifests, loadOptions, options.externalSpecs);
  if (plan.hosts.length === 0) throw new Error('the manifests have no pods or workloads');
  const specs = [...plan.hosts.map(({ spec }) => spec), ...(flags.uplink ? [UPLINK_PORT] : [])];
  return service.runFirewall(
    flags,
    specs,
    (firewall) => new Lab(directory, firewall, plan, options).start(),
    synthesizeDnsPod,
  );
}

/** The DNS server that `lab serve` starts in the kube-dns pod. Reads one zone per stdin line, and acknowledges it. */
export async function runLabResolveCommand(addresses: string[], { upstream }: { upstream?: string }): Promise<void> {
  const resolver = new (await import('../../lab/resolver.ts')).LabResolver(upstream);
  // A SIGHUP sent to the lab's process group is intended only for the firewall.
  process.on('SIGHUP', () => {});
  await Promise.all(addresses.map((address) => resolver.listen(address)));
  for await (const line of createInterface({ input: process.stdin })) {
    resolver.loadZone(JSON.parse(line));
    process.stdout.write('loaded\n');
  }
}

/** The host side of the uplink, which `lab up` starts. */
export async function runLabUplinkCommand(name: string): Promise<void> {
  process.on('SIGHUP', () => {});
  await (await import('../../lab/uplink-host.ts')).serveUplink(new LabDirectory(name), () =>
    process.stdout.write('ready\n'),
  );
}

export async function runLabExecCommand(
  host: string,
  command: string[],
  { name }: Pick<Flags, 'name'>,
): Promise<number> {
  const child = spawnInHost(new LabDirectory(name), host, command.length > 0 ? command : [process.env.SHELL ?? 'sh']);
  // A TTY delivers SIGINT to the child directly.
  process.on('SIGINT', () => process.stdin.isTTY || child.kill()).on('SIGTERM', () => child.kill());
  const [code, signal] = await once(child, 'exit');
  return code ?? 128 + constants.signals[signal as NodeJS.Signals];
}

export async function runLabDownCommand({ name }: Pick<Flags, 'name'>): Promise<number> {
  logToStderr(
    (await stopLab(new LabDirectory(name)))
      ? `the lab "${name}" is down`
      : `the lab "${name}" was not running; any leftover files were removed`,
  );
  return EXIT_SUCCESS;
}
