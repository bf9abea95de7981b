import type { BaseOptions } from '../analysis/diff/inputs.ts';
import type { PolicyFlags, ScopeFlags } from './options.ts';

// The subtitle of an HTML report: its inputs and scope.

export function formatSources({
  filename = [],
  kustomize = [],
  hosts = [],
  kubeconfig,
  context,
}: Partial<PolicyFlags>): string {
  const cluster = kubeconfig ? [context ? `the cluster ${context}` : 'the cluster'] : [];
  return [...cluster, ...filename, ...kustomize, ...hosts]
    .map((path) => (path === '-' ? 'standard input' : path))
    .join(', ');
}

export function describeComparison(flags: PolicyFlags & BaseOptions): string[] {
  const { base, baseKustomize, baseRef, baseSemantics, baseEnablePolicy, semantics, enablePolicy } = flags;
  const isSameFiles = !base && !baseKustomize && (baseRef || baseSemantics || baseEnablePolicy);
  const baseSources = formatSources(isSameFiles ? flags : { ...flags, filename: base, kustomize: baseKustomize });
  const formatModeOptions = (modeSemantics: string, mode: string): string =>
    (baseSemantics ? `, with --semantics ${modeSemantics}` : '') +
    (baseEnablePolicy ? `, with --enable-policy ${mode}` : '');
  return [
    `Before: ${baseSources}${baseRef ? ` at ${baseRef}` : ''}${formatModeOptions(baseSemantics!, baseEnablePolicy!)}.`,
    `Now: ${formatSources(flags)}${formatModeOptions(semantics, enablePolicy)}.`,
  ];
}

export function describeScope(flags: ScopeFlags & { readonly from?: string[]; readonly to?: string[] }): string[] {
  const { inNamespace = [], workload = [], from, to } = flags;
  const selections = [...inNamespace.map((name) => `the namespace ${name}`), ...workload];
  const filters = [
    selections.length > 0 && `with an end in ${selections.join(' or ')}`,
    from && `from ${from.join(' or ')}`,
    to && `to ${to.join(' or ')}`,
  ].filter(Boolean);
  return filters.length > 0 ? [`This report is narrowed to connections ${filters.join(', ')}.`] : [];
}
