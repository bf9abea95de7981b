import { type Command, Option } from 'commander';
import { defineCommand } from './define.ts';
import {
  addFlowLogOptions,
  addFrameOptions,
  addOutputOption,
  addPolicyOptions,
  addScopeOptions,
  addSocketOptions,
  addSourceOptions,
  collectValues,
  createChoiceOption,
  createIntegerParser,
  createOutputOption,
  DECAP_OPTION,
  ENFORCEMENT_MODES,
  HTML_OPTION,
  SEMANTICS,
} from './options.ts';

export function defineOfflineCommands(program: Command): void {
  defineCommand(
    program,
    {
      usage: 'check <src> <dst> <port>',
      summary: "explain one connection's verdict; without manifests, query a running firewall",
      example: 'check shop/web shop/db 5432 -f examples/shop',
      load: async () => (await import('./commands/check.ts')).runCheckCommand,
    },
    addPolicyOptions,
    addSocketOptions,
    addOutputOption,
  )
    .option('--method <method>', 'evaluate an HTTP request with this method; GET by default')
    .option('--path <path>', 'path of the HTTP request; / by default')
    .option('--host <host>', 'Host of the HTTP request')
    .option('--header <name: value>', 'a header of the HTTP request (repeatable)', collectValues)
    .option('--server-name <name>', 'evaluate a TLS connection with this server name (SNI)')
    .option('--query <name>', 'evaluate a DNS query for this name');

  defineCommand(
    program,
    {
      usage: 'test <table>',
      summary: 'check a table with the columns src, dst, proto, port and verdict',
      example: 'test examples/shop/expected.tsv -f examples/shop',
      load: async () => (await import('./commands/test.ts')).runTestCommand,
    },
    addPolicyOptions,
  ).addOption(createOutputOption('junit'));

  defineCommand(
    program,
    {
      usage: 'validate',
      summary: 'report errors and lint findings in the manifests',
      example: 'validate -f examples/shop --strict',
      load: async () => (await import('./commands/validate.ts')).runValidateCommand,
    },
    addPolicyOptions,
  )
    .addOption(createOutputOption('sarif'))
    .option('--strict', 'exit with 1 on lint findings too');

  defineCommand(
    program,
    {
      usage: 'replay <files...>',
      summary: 'evaluate captures or Hubble JSON logs as one stream; - is standard input',
      example: 'replay fixtures/pcaps/shop.pcap -f examples/shop',
      load: async () => (await import('./commands/replay.ts')).runReplayCommand,
    },
    addFrameOptions,
    addFlowLogOptions,
    addOutputOption,
  )
    .option('--forwarded <file>', 'write the forwarded frames, in the format of the input')
    .option('--dropped <file>', 'write the dropped frames, in the format of the input')
    .option('--responses <file>', 'write the deny responses as a pcap')
    .option('--verdicts <file>', 'write a TSV with one row for each frame')
    .option('--coverage', 'count the hits on each rule, and list unused rules')
    .option(...HTML_OPTION)
    .option('--fail-on-drop', 'exit with 1 if any frame is dropped')
    .option(...DECAP_OPTION)
    .option('--loop <count>', 'read the capture this many times, as a benchmark', createIntegerParser(1))
    .option('--top <count>', 'number of dropped connections to list', createIntegerParser(0), 10);
}

export function defineAnalysisCommands(program: Command): void {
  defineCommand(
    program,
    {
      usage: 'matrix',
      summary: 'list the allowed ports for each source and destination; -o tsv writes a table for "test"',
      example: 'matrix -f examples/shop -o mermaid',
      load: async () => (await import('./commands/matrix.ts')).runMatrixCommand,
    },
    addScopeOptions,
  )
    .option('--from <peer>', 'only connections from this peer (repeatable)', collectValues)
    .option('--to <peer>', 'only connections to this peer (repeatable)', collectValues)
    .addOption(createOutputOption('csv', 'tsv', 'dot', 'mermaid'));

  defineCommand(
    program,
    {
      usage: 'diff [files...]',
      summary: 'list gained and lost connectivity, and captured connections whose verdict changes',
      example: 'diff --base examples/shop -f examples/shop/pods.yaml -f examples/names -o markdown',
      load: async () => (await import('./commands/diff.ts')).runDiffCommand,
    },
    addScopeOptions,
  )
    .option('--base <path>', 'the manifests before the change (repeatable)', collectValues)
    .option('--base-kustomize <directory>', 'a base directory to render with Kustomize (repeatable)', collectValues)
    .option('--base-ref <revision>', 'use the same paths at this git revision as the base')
    .addOption(createChoiceOption('--fail-on <change>', 'which changes cause exit status 1', 'any', 'gained'))
    .addOption(new Option('--base-semantics <semantics>', '--semantics for the base').choices(SEMANTICS))
    .addOption(new Option('--base-enable-policy <mode>', '--enable-policy for the base').choices(ENFORCEMENT_MODES))
    .option(...DECAP_OPTION)
    .addOption(createOutputOption('markdown'));

  defineCommand(
    program,
    {
      usage: 'learn <files...>',
      summary: 'generate least-privilege policies for the traffic in captures or Hubble JSON logs',
      example: 'learn fixtures/pcaps/shop.pcap -f examples/shop/pods.yaml --cilium',
      load: async () => (await import('./commands/learn.ts')).runLearnCommand,
    },
    addSourceOptions,
  )
    .option('--cilium', 'write CiliumNetworkPolicies, which support FQDN and ICMP rules')
    .option(...DECAP_OPTION)
    .addOption(createChoiceOption('-o, --output <format>', 'format of the policies', 'yaml', 'json'));
}
