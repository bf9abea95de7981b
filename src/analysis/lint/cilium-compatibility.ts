import { createWarning, type Diagnostic, type FieldPath } from '../../manifests/diagnostic.ts';
import type { CiliumEntry } from '../../manifests/schemas/cilium.ts';
import type { Manifest } from '../../manifests/schemas/kinds.ts';
import type { LabelSelector } from '../../manifests/schemas/metadata.ts';
import type { SelectorCache } from '../../policy/compiler/selector-cache.ts';
import { isIdentityLabel } from '../../policy/inventory/labels.ts';
import { type CiliumManifest, listCiliumSpecs } from '../../policy/rules/cilium.ts';
import { DIRECTIONS } from '../../policy/rules/model.ts';
import { listIsolatedDirections } from '../../policy/rules/network-policy.ts';
import { toRequirements } from '../../policy/rules/selector.ts';

// Lint rules for policies that are valid but probably do not have the intended effect.

export function lintCiliumPolicy(manifest: CiliumManifest): Diagnostic[] {
  const findings: Diagnostic[] = [];
  const addFinding = (path: FieldPath, code: string, message: string): void =>
    void findings.push(createWarning(manifest, path, code, message));

  const lintRule = ({ peers, toPorts, icmps }: CiliumEntry, path: FieldPath, isAllow: boolean): void => {
    const lists = Object.values(peers).filter((list) => list !== undefined);
    if (lists.length + toPorts.length + icmps.length === 0) {
      const hint = isAllow ? '. In a NetworkPolicy it would allow everything; for that, name the entity "all"' : '';
      addFinding(
        path,
        'empty-rule',
        `an empty rule ({}) matches nothing in a Cilium policy and only turns on default deny${hint}`,
      );
    } else if (lists.some((list) => list.length === 0))
      addFinding(path, 'empty-rule', 'an empty list of peers makes this rule match nothing');
    for (const [i, { ports, rules }] of toPorts.entries()) {
      if (ports.length === 0)
        addFinding([...path, 'toPorts', i], 'empty-rule', 'with no ports this item matches nothing');
      const j = ports.findIndex(
        ({ port, endPort }) => endPort && (typeof port === 'string' || port === 0 || endPort < port),
      );
      if (j >= 0)
        addFinding(
          [...path, 'toPorts', i, 'ports', j, 'endPort'],
          'no-effect',
          'has no effect unless port is a number from 1 to endPort',
        );
      const malformedHeader = rules?.http
        ?.flatMap(({ headers }) => headers)
        .find((header) => /^:?[^ :]+:[^ ]*$/.test(header));
      if (malformedHeader)
        addFinding(
          [...path, 'toPorts', i, 'rules'],
          'empty-rule',
          `no request has a header named "${malformedHeader}"; Cilium needs a space before the value`,
        );
      if (rules?.http?.some(({ headerMatches }) => headerMatches.some(({ mismatch }) => mismatch === 'LOG'))) {
        addFinding(
          [...path, 'toPorts', i, 'rules'],
          'no-effect',
          'a header match with "mismatch: LOG" restricts nothing',
        );
      }
    }
  };

  for (const { spec, path } of listCiliumSpecs(manifest)) {
    for (const direction of DIRECTIONS) {
      const [allowRules, denyRules] = [spec[direction], spec[`${direction}Deny`]];
      for (const [i, rule] of allowRules.entries()) lintRule(rule, [...path, direction, i], true);
      for (const [i, rule] of denyRules.entries()) lintRule(rule, [...path, `${direction}Deny`, i], false);
      const deniesAll = denyRules.some(
        ({ peers, toPorts, icmps }) => peers.Entities?.includes('all') && toPorts.length + icmps.length === 0,
      );
      if (
        allowRules.length === 0 &&
        denyRules.length > 0 &&
        !deniesAll &&
        spec.enableDefaultDeny[direction] === undefined
      ) {
        const message = `a lone deny rule also turns on default deny, which drops all other ${direction} that no policy allows; to deny only this, set enableDefaultDeny.${direction} to false`;
        addFinding([...path, `${direction}Deny`], 'lone-deny', message);
      }
      if (allowRules.length + denyRules.length === 0 && spec.enableDefaultDeny[direction]) {
        addFinding(
          [...path, 'enableDefaultDeny', direction],
          'no-effect',
          `has no effect without ${direction} rules; write "${direction}: [{}]"`,
        );
      }
    }
  }
  return findings;
}

/** Reports the fields of `manifest` that Cilium and Kubernetes interpret differently. */
export function findCiliumDifferences(manifest: Manifest<'NetworkPolicy'>, targets: SelectorCache): Diagnostic[] {
  const { spec } = manifest.body;
  const findings: Diagnostic[] = [];
  const addFinding = (path: FieldPath, message: string): void =>
    void findings.push(createWarning(manifest, path, 'cilium-differs', message));
  const lintSelector = (selector: LabelSelector | undefined, path: FieldPath): void => {
    const term = toRequirements(selector, 'pod').find(({ key }) => !isIdentityLabel(key));
    if (term)
      addFinding(
        path,
        `Kubernetes looks for "${term.key}" among the pod's own labels; Cilium's identities leave that label out or replace it`,
      );
  };

  lintSelector(spec.podSelector, ['spec', 'podSelector']);
  for (const direction of DIRECTIONS) {
    if (spec[direction].length > 0 && !listIsolatedDirections(manifest).includes(direction)) {
      addFinding(
        ['spec', direction],
        'these rules have no effect, since policyTypes leaves their direction out; Cilium enforces them all the same',
      );
    }
    for (const [i, rule] of spec[direction].entries()) {
      const [field, peers] = 'from' in rule ? ['from', rule.from] : ['to', rule.to];
      for (const [j, { podSelector, ipBlock: block }] of peers.entries()) {
        const path = ['spec', direction, i, field, j];
        lintSelector(podSelector, [...path, 'podSelector']);
        const matchedEndpoint =
          block &&
          targets
            .select({ selector: [], block })
            .map((target) => targets.targets[target]!.endpoint)
            .find(Boolean);
        if (matchedEndpoint)
          addFinding(
            [...path, 'ipBlock'],
            `covers ${matchedEndpoint.name}: Kubernetes matches it by address, but in Cilium an ipBlock never matches a pod or node`,
          );
      }
    }
  }
  return findings;
}
