import { describe, expect, test } from 'vitest';
import { validateManifests } from '../../src/analysis/lint/validate.ts';
import { formatManifests, PODS, POLICY_HEADER } from '../support/objects.ts';

const listErrors = async (text) =>
  (await validateManifests({ text })).errors.map(({ line, field, message }) => `${line} ${field}: ${message}`);

describe('manifest errors', () => {
  test('reports all errors together, each with its line and field', async () => {
    const text = `${POLICY_HEADER}spec:\n  ingress:\n    - form: []\n      ports:\n        - port: 0\n          endPort: 70000\n---\na: [\n---\n${POLICY_HEADER.replace('Policy', 'Polcy')}`;
    expect(await listErrors(text)).toEqual([
      '6 spec.ingress[0].form: unknown field; did you mean "from"?',
      expect.stringMatching(/^8 spec.ingress\[0\].ports\[0\].port: /),
      expect.stringMatching(/^9 spec.ingress\[0\].ports\[0\].endPort: /),
      expect.stringMatching(/^12 : unexpected end/),
      '14 kind: unknown kind "NetworkPolcy"; did you mean "NetworkPolicy"?',
    ]);
  });

  test.each([
    [
      'an unquoted boolean',
      `${POLICY_HEADER}spec: {podSelector: {matchLabels: {debug: on}}}`,
      /must be a string, not true; put it in quotes/,
    ],
    ['a list for a selector', `${POLICY_HEADER}spec: {podSelector: []}`, /must be a mapping, not a list/],
    [
      'a misspelled namespace field',
      POLICY_HEADER.replace('{name: p}', '{name: p, namepace: x}'),
      /did you mean "namespace"/,
    ],
    ['a wrong apiVersion', POLICY_HEADER.replace('k8s.io', 'k8.io'), /must be networking.k8s.io\/v1/],
    ['a missing kind', 'apiVersion: cilium.io/v2\nspec: {}', /kind: required/],
    [
      'a misspelled workload',
      'apiVersion: apps/v1\nkind: Deploymnet\nmetadata: {name: a}',
      /did you mean "Deployment"/,
    ],
    [
      'a kind in full-width letters',
      POLICY_HEADER.replace('NetworkPolicy', 'ＮｅｔｗｏｒｋＰｏｌｉｃｙ'),
      /did you mean "NetworkPolicy"/,
    ],
    ['a shortened kind', 'apiVersion: cilium.io/v2\nkind: CiliumClusterwidePolicy', /unknown kind/],
    [
      'a field named like a built-in',
      `${POLICY_HEADER}spec: {ingress: [{constructor: 1}]}`,
      /constructor: unknown field/,
    ],
    ['a missing ---', POLICY_HEADER + POLICY_HEADER, /is a "---" line missing/],
    ['a tab', `${POLICY_HEADER}spec:\n\tpodSelector: {}`, /has a tab/],
    ['a Helm block', `{{- if .Values.on }}\n${POLICY_HEADER}{{- end }}`, /^1 : this is an unrendered Helm template/],
    [
      'a Helm value',
      `${POLICY_HEADER}spec:\n  podSelector: {{ .Values.x }}`,
      /^5 : this is an unrendered Helm template/,
    ],
    [
      'two objects with the same name',
      `${POLICY_HEADER}---\n${POLICY_HEADER}spec: {policyTypes: [Egress]}`,
      /^7 .*same name at <text>:3/,
    ],
    [
      'two pods with the same address',
      formatManifests([PODS[0], { ...PODS[1], status: { podIP: '10.0.0.1' } }]),
      /also belongs to t\/client/,
    ],
    [
      'an alias bomb',
      `${POLICY_HEADER}a0: &a0 [1]\n${Array.from({ length: 40 }, (_, i) => `a${i + 1}: &a${i + 1} [*a${i}, *a${i}]`).join('\n')}`,
      /past the limit/,
    ],
  ])('reports %s', async (_, text, message) => {
    expect(await listErrors(text)).toEqual([expect.stringMatching(message)]);
  });
});
