import { type Command, InvalidArgumentError, Option } from 'commander';
import { DEFAULT_MIN_TTL_SECONDS, MAX_CONNECTIONS } from '../datapath/limits/constants.ts';
import type { DenyResponse } from '../datapath/reject-responder.ts';
import type { FlowFormat } from '../flows/flow-writer.ts';
import type { EnforcementMode } from '../policy/rules/builtin.ts';
import type { Semantics } from '../policy/rules/network-policy.ts';

// Options that several commands share.

export interface PolicyFlags {
  readonly filename?: readonly string[];
  readonly kustomize?: readonly string[];
  readonly hosts?: string[];
  readonly exclude?: string[];
  readonly var?: Record<string, string>;
  readonly skipKind?: string[];
  readonly clusterName?: string;
  readonly podCidr?: string[];
  readonly kubeconfig?: string;
  readonly context?: string;
  readonly namespace: string;
  readonly enablePolicy: EnforcementMode;
  readonly semantics: Semantics;
  readonly policyAuditMode?: boolean;
  readonly output: string;
}

export interface FrameFlags extends PolicyFlags {
  readonly policyDenyResponse: DenyResponse;
  readonly ingressDenyResponse: DenyResponse;
  readonly maxFlows?: number;
  readonly dnsRefusal: 'refused' | 'nxdomain';
  readonly dnsMinTtl: number;
}

export interface LiveFlags extends FrameFlags {
  readonly socket?: string;
  readonly watch?: boolean;
  readonly flows?: string;
  readonly flowsFormat: FlowFormat;
  readonly dropped?: string;
  readonly metrics?: string;
  readonly takeOver?: boolean;
  readonly passEthertype?: string[];
  /** `false` disables persistence, for a lab, whose hosts do not outlive the firewall. */
  readonly state?: string | false;
}

export interface ScopeFlags extends PolicyFlags {
  readonly by: 'workload' | 'pod';
  readonly inNamespace?: string[];
  readonly workload?: string[];
  readonly html?: string;
}

export interface ControlFlags {
  /** Selects the firewall of the lab with this name. */
  readonly name?: string;
  readonly socket?: string;
  readonly output: string;
}

export const HTML_OPTION = ['--html <file>', 'also write a self-contained HTML report'] as const;

export const DECAP_OPTION = [
  '--decap',
  'evaluate the inner packet of every VXLAN, Geneve, IP-in-IP, GRE or ERSPAN tunnel, not only those between Nodes',
] as const;

export const ENFORCEMENT_MODES: readonly EnforcementMode[] = ['default', 'always', 'never'];
export const SEMANTICS: readonly Semantics[] = ['kubernetes', 'cilium'];

export function collectValues(value: string, previous: string[] = []): string[] {
  return [...previous, value];
}

function parseVariable(text: string, previous: Record<string, string> = {}): Record<string, string> {
  const [, name, value] = /^(\w+)=(.*)$/s.exec(text) ?? [];
  if (!name) throw new InvalidArgumentError('Expected NAME=VALUE.');
  return { ...previous, [name]: value! };
}

export function createIntegerParser(min: number, max: number = Number.MAX_SAFE_INTEGER): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(
      `Expected an integer ${max < Number.MAX_SAFE_INTEGER ? `from ${min} to ${max}` : `of at least ${min}`}.`,
    );
  };
}

/** The first choice is the default. */
export function createChoiceOption(flags: string, description: string, ...choices: string[]): Option {
  return new Option(flags, description).choices(choices).default(choices[0]);
}

export function createOutputOption(...extraFormats: string[]): Option {
  return createChoiceOption('-o, --output <format>', 'output format', 'text', 'json', ...extraFormats);
}

export function addOutputOption(command: Command): Command {
  return command.addOption(createOutputOption());
}

export function addSourceOptions(command: Command): Command {
  return command
    .option(
      '-f, --filename <path>',
      'a manifest file, a directory, or - for standard input (repeatable)',
      collectValues,
    )
    .option('-k, --kustomize <directory>', 'a directory to render with Kustomize (repeatable)', collectValues)
    .option(
      '--hosts <file>',
      'a table of hosts, with the columns name, addresses and labels (repeatable)',
      collectValues,
    )
    .option('--exclude <glob>', 'files to exclude from a directory (repeatable)', collectValues)
    .option('--var <name=value>', 'set a Flux substitution variable (repeatable)', parseVariable)
    .option('--skip-kind <kind>', 'ignore this unsupported network policy kind (repeatable)', collectValues)
    .option('--cluster-name <name>', "Cilium's name for the cluster")
    .option('--pod-cidr <cidr>', 'the pod CIDR, if no Node specifies it (repeatable)', collectValues)
    .option('--kubeconfig <file>', 'read the objects of this cluster too; files take precedence')
    .option('--context <name>', 'kubeconfig context; defaults to current-context')
    .option('-n, --namespace <name>', 'namespace for objects without one', 'default');
}

function addEvaluationOptions(command: Command): Command {
  return addSourceOptions(command)
    .addOption(createChoiceOption('--enable-policy <mode>', 'enforcement mode', ...ENFORCEMENT_MODES))
    .addOption(createChoiceOption('--semantics <semantics>', 'NetworkPolicy semantics', ...SEMANTICS));
}

export function addScopeOptions(command: Command): Command {
  return addEvaluationOptions(command)
    .option('--in-namespace <name>', 'only connections to or from this namespace (repeatable)', collectValues)
    .option('--workload <name>', 'only connections to or from this workload (repeatable)', collectValues)
    .addOption(createChoiceOption('--by <unit>', 'row granularity', 'workload', 'pod'))
    .option(...HTML_OPTION);
}

export function addPolicyOptions(command: Command): Command {
  return addEvaluationOptions(command).option('--policy-audit-mode', 'forward what policy would drop, and report it');
}

export function addMaxFlowsOption(command: Command): Command {
  return command.option(
    '--max-flows <count>',
    'size of the connection table',
    createIntegerParser(16, MAX_CONNECTIONS),
  );
}

export function addFrameOptions(command: Command): Command {
  return addMaxFlowsOption(addPolicyOptions(command))
    .addOption(
      createChoiceOption('--policy-deny-response <type>', 'response to denied egress', 'none', 'icmp', 'reset'),
    )
    .addOption(
      createChoiceOption('--ingress-deny-response <type>', 'response to denied ingress', 'none', 'icmp', 'reset'),
    )
    .addOption(
      createChoiceOption('--dns-refusal <code>', 'response code for a denied DNS query', 'refused', 'nxdomain'),
    )
    .option(
      '--dns-min-ttl <seconds>',
      'minimum TTL of an FQDN cache entry',
      createIntegerParser(0, 604800),
      DEFAULT_MIN_TTL_SECONDS,
    );
}

export function addFlowLogOptions(command: Command): Command {
  return command
    .option('--flows <file>', 'write the flow log')
    .addOption(
      createChoiceOption('--flows-format <format>', "Hubble's JSON, or a line of text for each flow", 'json', 'text'),
    );
}

export function addLiveOptions(command: Command): Command {
  return addFlowLogOptions(addFrameOptions(command))
    .option('--dropped <file>', 'write the dropped frames as a pcap')
    .option('--watch', 'reload when manifest files change, debounced')
    .option('--socket <path>', 'path of the control socket, for commands such as status');
}

export function addSocketOptions(command: Command): Command {
  return command
    .option('--socket <path>', "a running firewall's control socket, if there are several")
    .option('--name <lab>', 'the firewall of this lab');
}

export function addControlOptions(command: Command): Command {
  return addOutputOption(addSocketOptions(command));
}

export function addPeerFilters(command: Command): Command {
  return command
    .option('--pod <name>', 'only traffic to or from this pod or workload (repeatable)', collectValues)
    .option('--address <address>', 'only traffic to or from this address or CIDR (repeatable)', collectValues);
}

export function addFlowFilters(command: Command): Command {
  const parseVerdict = (text: string, previous: string[] = []): string[] => {
    const match = ['forwarded', 'dropped', 'audited'].find(
      (name) => text.length > 3 && name.startsWith(text.toLowerCase()),
    );
    if (!match) throw new InvalidArgumentError('Expected forwarded, dropped or audited.');
    return collectValues(match, previous);
  };
  return addPeerFilters(command)
    .option('--verdict <verdict>', 'only flows that were forwarded, dropped or audited (repeatable)', parseVerdict)
    .option(
      '--reason <reason>',
      'only flows with this reason, such as forged-source or forged (repeatable)',
      collectValues,
    )
    .option('--port <number>', 'only flows to or from this port (repeatable)', (text, previous: number[] = []) => [
      ...previous,
      createIntegerParser(0, 65535)(text),
    ]);
}
