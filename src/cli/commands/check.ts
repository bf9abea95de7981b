import type { Command } from 'commander';
import { Checker, type CheckResult } from '../../analysis/check/check.ts';
import type { Request } from '../../analysis/check/request.ts';
import { formatCheckResult } from '../explanation-text.ts';
import { loadFromFlags } from '../manifests.ts';
import type { ControlFlags, PolicyFlags } from '../options.ts';
import { EXIT_FAILURE, EXIT_SUCCESS, logToStderr, printResult } from '../terminal.ts';

type Flags = PolicyFlags & ControlFlags & Request & { readonly header?: string[] };

/** Options that configure policy, and therefore do not apply to a running firewall. */
const POLICY_OPTIONS = [
  'filename',
  'kustomize',
  'hosts',
  'kubeconfig',
  'context',
  'exclude',
  'var',
  'skipKind',
  'clusterName',
  'podCidr',
  'enablePolicy',
  'semantics',
  'policyAuditMode',
];

async function evaluateQuery(
  connection: [string, string, string],
  flags: Flags,
  command: Command,
): Promise<CheckResult> {
  const { method, path, host, header: headers, serverName, query, namespace } = flags;
  const request = { method, path, host, headers, serverName, query };
  const isOptionSet = (key: string): boolean => command.getOptionValueSource(key) === 'cli';
  const policyOption = command.options.find(
    (option) => POLICY_OPTIONS.includes(option.attributeName()) && isOptionSet(option.attributeName()),
  );
  const isFirewallSelected = isOptionSet('socket') || isOptionSet('name');
  if (policyOption && isFirewallSelected)
    throw new Error(`${policyOption.long} cannot be combined with --socket or --name`);
  const isFirewallRunning = async (): Promise<boolean> =>
    process.platform === 'linux' && (await (await import('../../daemon/control/client.ts')).listSockets()).length > 0;
  if (!policyOption && (isFirewallSelected || (await isFirewallRunning()))) {
    const parameters = { ends: connection, request, namespace: isOptionSet('namespace') ? namespace : undefined };
    if (!isFirewallSelected) logToStderr('no manifests given; querying the running firewall');
    return (await import('../control.ts')).sendRequest(flags, 'check', parameters);
  }
  const options = { namespace, auditMode: flags.policyAuditMode };
  return Checker.fromQuery(await loadFromFlags(flags), connection, options).check(...connection, request);
}

export async function runCheckCommand(
  src: string,
  dst: string,
  port: string,
  flags: Flags,
  command: Command,
): Promise<number> {
  const result = await evaluateQuery([src, dst, port], flags, command);
  const suffix = result.audited
    ? ` (audited: ${result.reason})`
    : result.verdict === 'deny'
      ? ` (${result.reason})`
      : '';
  printResult(flags.output, result, () => [result.verdict + suffix, ...formatCheckResult(result)]);
  return result.verdict === 'allow' ? EXIT_SUCCESS : EXIT_FAILURE;
}
