import type { PolicyListing } from '../../daemon/control/policy-admin.ts';
import { readSources } from '../../manifests/sources/sources.ts';
import { sendRequest } from '../control.ts';
import { listExplicitLabels } from '../explanation-text.ts';
import type { ControlFlags } from '../options.ts';
import { EXIT_SUCCESS, formatColumns, logToStderr, printResult } from '../terminal.ts';

type Flags = ControlFlags & { readonly label?: string[]; readonly namespace?: string; readonly filename?: string[] };

export async function runPolicyListCommand(name: string | undefined, flags: Flags): Promise<number> {
  const { output, label } = flags;
  const toRows = (listing: PolicyListing): (string | number)[][] => {
    const { policy, audited, rules, hits, isImported, place: location, labels } = listing;
    const explicitLabels = listExplicitLabels(labels);
    const hitCount = hits.reduce((sum, rule) => sum + rule.hits, 0);
    return [
      [
        policy + (audited ? ' (audited)' : ''),
        rules,
        isImported ? 'imported' : location,
        hitCount,
        explicitLabels.join(' '),
      ],
      ...hits.map((rule) => [`  ${rule.field} ${rule.action}`, '', isImported ? '' : rule.place, rule.hits, '']),
    ];
  };
  printResult(output, await sendRequest(flags, 'policy/list', { name, labels: label }), (listings) =>
    formatColumns([['POLICY', 'RULES', 'FROM', 'HITS', 'LABELS'], ...listings.flatMap(toRows)]),
  );
  return EXIT_SUCCESS;
}

export async function runPolicyImportCommand(paths: string[], flags: Flags): Promise<number> {
  const { output, namespace, filename = [] } = flags;
  const sources = await readSources({ files: [...paths, ...filename] });
  printResult(output, await sendRequest(flags, 'policy/import', { sources, namespace }), (ids) =>
    ids.map((id) => `imported ${id}`),
  );
  logToStderr('Imported policies persist across a reload, but not a restart unless the firewall has --state.');
  return EXIT_SUCCESS;
}

export async function runPolicyDeleteCommand(name: string | undefined, flags: Flags): Promise<number> {
  const { output, label } = flags;
  if (name === undefined && !label) throw new Error('expected a policy name or --label');
  const toLine = ({ policy, isImported, place: location }: PolicyListing): string =>
    `deleted ${policy}${isImported ? '' : `, until it is read again from ${location}`}`;
  printResult(output, await sendRequest(flags, 'policy/delete', { name, labels: label }), (listings) =>
    listings.map(toLine),
  );
  return EXIT_SUCCESS;
}

export async function runPolicyReloadCommand(flags: Flags): Promise<number> {
  const { output } = flags;
  printResult(output, { revision: await sendRequest(flags, 'policy/reload') }, ({ revision }) => [
    `revision ${revision} is in force`,
  ]);
  return EXIT_SUCCESS;
}
