import type { FieldPath } from '../../manifests/diagnostic.ts';
import type { Manifest } from '../../manifests/schemas/kinds.ts';
import type { LabelSelector } from '../../manifests/schemas/metadata.ts';
import type { NetworkPolicyPeer, NetworkPolicyPort } from '../../manifests/schemas/network-policy.ts';
import { createPortRange, MAX_PORT, type PortName, type PortRange } from '../../net/port.ts';
import { PROTOCOLS } from '../../net/protocols.ts';
import { NAMESPACE_KEY, NAMESPACE_LABEL_PREFIX } from '../inventory/labels.ts';
import {
  ANY_PEER,
  createDefaultDenyRule,
  DIRECTIONS,
  type Direction,
  getPolicyMetadata,
  type Peer,
  type Policy,
  type Rule,
} from './model.ts';
import {
  IS_POD,
  IS_WORLD,
  requireKey,
  requireLabel,
  requireNamespace,
  type Selector,
  toRequirements,
} from './selector.ts';

/** The implementation whose NetworkPolicy semantics apply. */
export type Semantics = 'kubernetes' | 'cilium';

interface SelectorTranslator {
  selectPods(selector: LabelSelector | undefined): Selector;
  selectNamespaces(selector: LabelSelector): Selector;
  selectNamespaceByName(name: string): Selector;
  /** Restricts the targets that an ipBlock can match. */
  readonly ipBlockSelector: Selector;
}

const TRANSLATORS: Record<Semantics, SelectorTranslator> = {
  kubernetes: {
    selectPods: (selector) => toRequirements(selector, 'pod'),
    selectNamespaces: (selector) => [IS_POD, ...toRequirements(selector, 'namespace')],
    selectNamespaceByName: (name) => [requireNamespace(name)],
    ipBlockSelector: [],
  },
  cilium: {
    selectPods: (selector) => toRequirements(selector, 'k8s'),
    selectNamespaces: (selector) => [
      requireKey('k8s', NAMESPACE_KEY),
      ...toRequirements(selector, 'k8s', NAMESPACE_LABEL_PREFIX),
    ],
    selectNamespaceByName: (name) => [requireLabel('k8s', NAMESPACE_KEY, name)],
    ipBlockSelector: [IS_WORLD],
  },
};

export function listIsolatedDirections({ body: { spec } }: Manifest<'NetworkPolicy'>): Direction[] {
  if (spec.policyTypes.length === 0) return spec.egress.length > 0 ? ['egress', 'ingress'] : ['ingress'];
  return DIRECTIONS.filter((direction) => spec.policyTypes.some((type) => type.toLowerCase() === direction));
}

export function translateNetworkPolicy(manifest: Manifest<'NetworkPolicy'>, semantics: Semantics): Policy {
  const { spec } = manifest.body;
  const translator = TRANSLATORS[semantics];
  const policyNamespace = translator.selectNamespaceByName(manifest.namespace);

  const toPeer = ({ ipBlock, podSelector, namespaceSelector }: NetworkPolicyPeer, path: FieldPath): Peer => {
    if (ipBlock) return { selector: translator.ipBlockSelector, block: ipBlock };
    const namespaces = namespaceSelector ? translator.selectNamespaces(namespaceSelector) : policyNamespace;
    return { selector: [...namespaces, ...translator.selectPods(podSelector)], path };
  };

  const translateRules = (direction: Direction): Rule[] =>
    spec[direction].map((rule, i) => {
      const path = ['spec', direction, i];
      const [field, peers] = 'from' in rule ? ['from', rule.from] : ['to', rule.to];
      return {
        path,
        direction,
        action: 'allow',
        peers: peers.length > 0 ? peers.map((peer, j) => toPeer(peer, [...path, field, j])) : ANY_PEER,
        ports: rule.ports.length > 0 ? rule.ports.map(toPort) : undefined,
      };
    });

  const path = ['spec', 'podSelector'];
  return {
    ...getPolicyMetadata(manifest),
    subject: { selector: [...policyNamespace, ...translator.selectPods(spec.podSelector)], path },
    rules: listIsolatedDirections(manifest).flatMap((direction) => [
      ...translateRules(direction),
      createDefaultDenyRule(direction, path),
    ]),
  };
}

function toPort({ protocol: name, port, endPort }: NetworkPolicyPort): PortRange | PortName {
  const protocol = PROTOCOLS[name];
  if (typeof port === 'string') return { name: port, protocol };
  return port === undefined ? createPortRange(protocol, 0, MAX_PORT) : createPortRange(protocol, port, endPort);
}
