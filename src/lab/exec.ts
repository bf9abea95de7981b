import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { globSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { formatSuggestion } from '../manifests/suggest.ts';
import { type HostRecord, LabDirectory } from './lab-directory.ts';
import { getToolEnvironment } from './tool.ts';

/**
 * A job's bounding set, which also limits uid 0, setuid programs and file capabilities. These act only on files, and on
 * the job's own processes and sockets.
 */
const JOB_CAPABILITIES = '-all,+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid,+net_bind_service,+net_raw';

// uid 0 can write to /sys and /proc/sys with no capability, and so set a usermode helper that runs outside the lab. The
// script changes to the working directory last, because that may be a masked one.
const SET_UP_MOUNTS = `
trap 'exit 125' EXIT
set -e
hosts=$1 resolver=$2 runtime_directory=$3 working_directory=$4
shift 4
mount --bind "$hosts" /etc/hosts
[ ! -e /etc/resolv.conf ] || mount --bind "$resolver" /etc/resolv.conf
mount -t sysfs -o ro sysfs /sys 2>/dev/null || [ ! -O /sys ]
[ ! -O /proc/sys ] || mount --bind -o ro /proc/sys /proc/sys
mount -t tmpfs -o ro,size=4k tmpfs "$runtime_directory"
while [ "$1" != -- ]; do
  [ ! -S "$1" ] || mount --bind /dev/null "$1"
  shift
done
shift
cd "$working_directory"
exec "$@"`;

/** Creates the PID namespace that all jobs share, from which the firewall and the DNS server cannot be signaled. */
export async function createJobNamespace(directory: LabDirectory): Promise<void> {
  // With SIGCHLD ignored, PID 1 reaps the jobs' orphaned processes.
  const command = ['--pid', '--fork', 'sh', '-c', 'echo; exec env --ignore-signal=CHLD sleep infinity'];
  const initProcess = spawn('unshare', command, { detached: true, stdio: ['ignore', 'pipe', 'inherit'] });
  await once(initProcess.stdout, 'readable');
  if (!initProcess.stdout.read()) throw new Error('unshare could not create the PID namespace for jobs');
  initProcess.stdout.destroy();
  initProcess.unref();
  writeFileSync(directory.getPath('jobs.json'), JSON.stringify(`/proc/${initProcess.pid}/ns/pid_for_children`));
}

export function spawnInHost(directory: LabDirectory, target: string, command: readonly string[]): ChildProcess {
  const [labProcess, hosts] = [directory.findProcess(), directory.readJson<HostRecord[]>('hosts.json')];
  if (!labProcess || !hosts)
    throw new Error(`the lab "${directory.name}" is not up; start it with: tapwall lab up -f MANIFESTS`);
  const host = findHost(hosts, target);
  if (host.isDnsForwarder)
    throw new Error(`cannot run a job in ${host.names[0]} with --uplink: its DNS queries would bypass the firewall`);
  const runtimeDirectory = dirname(directory.path);
  const controlSockets = globSync('lab-*/firewall.json', { cwd: runtimeDirectory }).map((path) =>
    new LabDirectory(dirname(path).slice('lab-'.length), runtimeDirectory).getControlSocket(),
  );
  const nameFiles = ['hosts', 'resolv'].map((name) => directory.getPath(`${name}-${host.namespace}`));
  const wrapperArguments = [
    ...(labProcess.hasUserNamespace ? [`--user=/proc/${labProcess.pid}/ns/user`, '--preserve-credentials'] : []),
    `--mount=/proc/${labProcess.pid}/ns/mnt`,
    ...['nsenter', `--pid=${directory.readJson<string>('jobs.json')}`, `--net=${directory.getPath(host.device)}`],
    // nsenter remains the command's parent, outside the PID namespace. Terminate the command if nsenter is killed.
    ...['setpriv', '--pdeathsig', 'TERM'],
    ...['unshare', '--mount-proc', 'sh', '-c', SET_UP_MOUNTS, 'sh'],
    ...[...nameFiles, runtimeDirectory, process.cwd(), ...controlSockets, '--'],
    ...['setpriv', '--bounding-set', JOB_CAPABILITIES, '--inh-caps', '-all', '--'],
  ];
  return spawn('nsenter', [...wrapperArguments, ...command], { stdio: 'inherit', env: getToolEnvironment() });
}

function findHost(hosts: readonly HostRecord[], target: string): HostRecord {
  const exactMatch = hosts.find(({ names, addresses }) => names.includes(target) || addresses.includes(target));
  const shortMatches = hosts.filter(({ names, namespace }) => names.includes(`${namespace}/${target}`));
  const host = exactMatch ?? (shortMatches.length === 1 ? shortMatches[0] : undefined);
  if (host) return host;
  const allNames = hosts.flatMap(({ names }) => names);
  throw new Error(`the lab has no host "${target}"${formatSuggestion(target, allNames)}`);
}
