import { formatSuggestion } from '../../manifests/suggest.ts';
import type { Cluster } from '../cluster.ts';
import { type Endpoint, formatNameWithKind } from './endpoints.ts';

/** Returns the endpoints of the pod or workload `name`, `namespace/name` or `namespace/kind/name`, if it exists. */
export function findEndpoints(
  { names }: Pick<Cluster, 'names'>,
  text: string,
  defaultNamespace: string,
): readonly Endpoint[] | undefined {
  const { name, kind } = parseName(text, defaultNamespace);
  const matches = [...(names.get(name) ?? [])].filter(([entryKind]) => !kind || entryKind.toLowerCase() === kind);
  if (matches.length === 0) return undefined;
  const [firstKind, endpoints] = matches[0]!;
  if (
    matches.some(
      ([, list]) => list.length !== endpoints.length || list.some((endpoint, i) => endpoint !== endpoints[i]),
    )
  ) {
    const qualifiedNames = matches.map(([matchKind]) => formatNameWithKind(name, matchKind));
    throw new Error(`"${text}" is ambiguous; expected ${qualifiedNames.join(' or ')}`);
  }
  if (endpoints.length === 0)
    throw new Error(`${firstKind} ${name} has ${firstKind === 'Pod' ? 'finished and has no address' : 'no pods'}`);
  return [...new Set(endpoints)];
}

export function createUnknownNameError(
  { names }: Pick<Cluster, 'names'>,
  text: string,
  defaultNamespace: string,
): Error {
  const { name } = parseName(text, defaultNamespace);
  const inOtherNamespace = [...names.keys()].find((candidate) => candidate.endsWith(name.slice(name.indexOf('/'))));
  const hint =
    formatSuggestion(name, names.keys()) || (inOtherNamespace ? `; did you mean "${inOtherNamespace}"?` : '');
  return new Error(`"${text}" is not the name of any pod, workload or node in the manifests${hint}`);
}

export function parseName(text: string, defaultNamespace: string): { name: string; kind?: string } {
  const [first, second, ...rest] = text.toLowerCase().split('/');
  if (second === undefined) return { name: `${defaultNamespace}/${first}` };
  return rest.length === 0 ? { name: `${first}/${second}` } : { name: `${first}/${rest.join('/')}`, kind: second };
}
