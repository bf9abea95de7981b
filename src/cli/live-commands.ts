import type { Command } from 'commander';
import { type CommandDefinition, defineCommand, defineCommandGroup } from './define.ts';
import {
  addControlOptions,
  addFlowFilters,
  addLiveOptions,
  addMaxFlowsOption,
  addOutputOption,
  addPeerFilters,
  addPolicyOptions,
  collectValues,
  createIntegerParser,
  DECAP_OPTION,
} from './options.ts';

const PORT_SPEC_HELP =
  'tap:NAME, iface:NAME or vhost:PATH, with optional ,endpoint=NAMESPACE/NAME ,node=NAME ,ip= and ,mac=';

export function defineLiveCommands(program: Command): void {
  const addNamespaceFilter = (command: Command): Command =>
    command.option('-n, --namespace <name>', 'only traffic to or from this namespace (repeatable)', collectValues);
  defineCommand(
    program,
    {
      usage: 'run',
      summary: 'filter live traffic between ports',
      example: 'run -f examples/shop --port tap:web,endpoint=shop/web --port tap:db,endpoint=shop/db',
      load: async () => (await import('./commands/run.ts')).runFirewallCommand,
    },
    addLiveOptions,
  )
    .option('--port <spec>', `${PORT_SPEC_HELP} (repeatable)`, collectValues)
    .option('--state <directory>', 'persist state here, including added ports and imported policies')
    .option(
      '--pass-ethertype <type>',
      'forward this EtherType between uplink ports: lldp, stp, lacp or a number (repeatable)',
      collectValues,
    )
    .option('--take-over', "attach to a device even if it has the host's addresses or is in a bridge")
    .option('--metrics <[host:]port>', 'serve Prometheus metrics, on loopback unless a host is given');

  defineCommand(
    program,
    {
      usage: 'status',
      summary: "show a running firewall's ports, endpoints, policies and counters",
      example: 'status -o json',
      load: async () => (await import('./commands/status.ts')).runStatusCommand,
    },
    addControlOptions,
  );

  defineCommand(
    program,
    {
      usage: 'observe',
      summary: "follow a running firewall's flows, as text or as Hubble's JSON",
      example: 'observe --verdict dropped --namespace shop',
      load: async () => (await import('./commands/observe.ts')).runObserveCommand,
    },
    addControlOptions,
    addFlowFilters,
    addNamespaceFilter,
  )
    .option('--last <count>', 'show this many recent flows, then exit', createIntegerParser(0))
    .option('-f, --follow', 'keep streaming after the --last flows');

  const importListings = (): Promise<typeof import('./commands/listings.ts')> => import('./commands/listings.ts');
  const addLimitOption = (command: Command): Command =>
    command.option('--limit <count>', 'maximum number of entries', createIntegerParser(0, 1_000_000), 10_000);
  defineCommand(
    program,
    {
      usage: 'connections',
      summary: "list a running firewall's tracked connections",
      example: 'connections --pod shop/web',
      load: async () => (await importListings()).runConnectionsCommand,
    },
    addControlOptions,
    addFlowFilters,
    addNamespaceFilter,
    addLimitOption,
  );
  defineCommand(
    program,
    {
      usage: 'names',
      summary: "list a running firewall's FQDN cache",
      example: 'names --address 203.0.113.9',
      load: async () => (await importListings()).runNamesCommand,
    },
    addControlOptions,
    addPeerFilters,
    addLimitOption,
  );

  defineCommand(
    program,
    {
      usage: 'monitor <interface> [filter...]',
      summary: 'evaluate live traffic passively through libpcap, without forwarding or dropping',
      example: 'monitor eth0 "not port 22" -f examples/shop --verdict dropped',
      load: async () => (await import('./commands/monitor.ts')).runMonitorCommand,
    },
    addPolicyOptions,
    addMaxFlowsOption,
    addFlowFilters,
    addOutputOption,
  ).option(...DECAP_OPTION);
}

export function definePortCommands(program: Command): void {
  const port = defineCommandGroup(program, 'port', "list or change a running firewall's ports", 'port list');
  const importCommands = (): Promise<typeof import('./commands/port.ts')> => import('./commands/port.ts');
  const definitions: CommandDefinition[] = [
    {
      usage: 'list',
      summary: 'list the ports',
      example: 'port list',
      load: async () => (await importCommands()).runPortListCommand,
    },
    {
      usage: 'add <spec>',
      summary: `add a port: ${PORT_SPEC_HELP}`,
      example: 'port add iface:vm0,endpoint=shop/web',
      load: async () => (await importCommands()).runPortAddCommand,
    },
    {
      usage: 'delete <name>',
      summary: "remove a port, with its endpoint's connections, leases and FQDN cache entries",
      example: 'port delete vm0',
      load: async () => (await importCommands()).runPortDeleteCommand,
    },
  ];
  for (const definition of definitions) defineCommand(port, definition, addControlOptions);
  defineCommand(port, {
    usage: 'release <devices...>',
    summary: 'remove host isolation from former iface: ports, so that the host receives their traffic unfiltered',
    example: 'port release eth1 eth2',
    load: async () => (await importCommands()).runPortReleaseCommand,
  });
}

export function definePolicyCommands(program: Command): void {
  const policy = defineCommandGroup(program, 'policy', "list or change a running firewall's policies", 'policy list');
  const importCommands = (): Promise<typeof import('./commands/policy.ts')> => import('./commands/policy.ts');
  const addLabelOption = (command: Command): Command =>
    command.option('-l, --label <key[=value]>', 'only policies with this rule label (repeatable)', collectValues);

  defineCommand(
    policy,
    {
      usage: 'list [name]',
      summary: 'list the active policies',
      example: 'policy list --label team=shop',
      load: async () => (await importCommands()).runPolicyListCommand,
    },
    addControlOptions,
    addLabelOption,
  );
  defineCommand(
    policy,
    {
      usage: 'import [paths...]',
      summary: 'import policies in addition to the manifests',
      example: 'policy import extra.yaml',
      load: async () => (await importCommands()).runPolicyImportCommand,
    },
    addControlOptions,
  )
    .option('-f, --filename <path>', 'equivalent to a path argument', collectValues)
    .option('-n, --namespace <name>', "namespace for policies without one; defaults to the firewall's");
  defineCommand(
    policy,
    {
      usage: 'delete [name]',
      summary: 'remove policies, by name or by label',
      example: 'policy delete shop/extra',
      load: async () => (await importCommands()).runPolicyDeleteCommand,
    },
    addControlOptions,
    addLabelOption,
  );
  defineCommand(
    policy,
    {
      usage: 'reload',
      summary: 'reload the manifest files, as SIGHUP does',
      example: 'policy reload',
      load: async () => (await importCommands()).runPolicyReloadCommand,
    },
    addControlOptions,
  );
}

export function defineLabCommands(program: Command): void {
  const lab = defineCommandGroup(
    program,
    'lab',
    'run each workload in a network namespace connected through the firewall',
    'lab up -f examples/shop',
  );
  const importCommands = (): Promise<typeof import('./commands/lab.ts')> => import('./commands/lab.ts');
  const addNameOption = (command: Command): Command => command.option('--name <lab>', 'name of the lab', 'default');

  defineCommand(
    lab,
    {
      usage: 'up',
      summary: 'start a lab',
      example: 'lab up -f examples/shop --outside 203.0.113.9=pay.example.com',
      load: async () => (await importCommands()).runLabUpCommand,
    },
    addLiveOptions,
    addNameOption,
    addOutputOption,
  )
    .option('--outside <address[=name]>', 'add an external host with this address (repeatable)', collectValues)
    .option('--uplink', 'give pods external connectivity through pasta, subject to policy');
  defineCommand(
    lab,
    {
      usage: 'exec <host> [command...]',
      summary: 'run a command, or a shell, in the network namespace of a pod or external host',
      example: 'lab exec shop/web -- curl api:8080',
      load: async () => (await importCommands()).runLabExecCommand,
    },
    addNameOption,
  );
  defineCommand(
    lab,
    {
      usage: 'down',
      summary: 'stop a lab and all its processes',
      example: 'lab down',
      load: async () => (await importCommands()).runLabDownCommand,
    },
    addNameOption,
  );
  lab
    .command('resolve <addresses...>', { hidden: true })
    .option('--upstream <socket>')
    .action(async (addresses, flags) => (await importCommands()).runLabResolveCommand(addresses, flags));
  lab
    .command('uplink <name>', { hidden: true })
    .action(async (name) => (await importCommands()).runLabUplinkCommand(name));
  lab.command('serve', { hidden: true }).action(async () => void (await (await importCommands()).runLabServeCommand()));
}
