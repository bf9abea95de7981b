import { readFileSync } from 'node:fs';
import { dump, loadAll } from 'js-yaml';
import { describe, expect, test } from 'vitest';
import { createTempPath, runTapwall } from '../../support/environment.ts';

describe('equivalent manifest encodings give the same verdicts', () => {
  const text = ['pods', 'policies'].map((name) => readFileSync(`examples/shop/${name}.yaml`, 'utf8')).join('---\n');
  const objects = loadAll(text);
  const buildTypedList = (kind) => ({
    apiVersion: objects.find((object) => object.kind === kind).apiVersion,
    kind: `${kind}List`,
    items: objects
      .filter((object) => object.kind === kind)
      .map(({ metadata, spec, status }) => ({ metadata, spec, status })),
  });
  const unrelated =
    'apiVersion: serving.knative.dev/v1\nkind: Service\nspec: {ports: 1}\n---\nkind: ConfigMap\ndata: {a: "{{ x }}"}\n---\nreplicas: 2\n';
  const encodings = {
    'CRLF and a byte-order mark': `\ufeff${text.replaceAll('\n', '\r\n')}`,
    'UTF-16': Buffer.from(`\ufeff${text}`, 'utf16le'),
    'empty documents and unrelated kinds': `%YAML 1.1\n---\n# Source: x\n---\n${text}...\n---\n${unrelated}---\n`,
    'a JSON List with tabs': JSON.stringify({ kind: 'List', items: objects }, null, '\t'),
    'concatenated JSON': objects.map((object) => JSON.stringify(object, null, 2)).join('\n'),
    'JSON lines': objects.map((object) => JSON.stringify(object)).join('\n'),
    'typed lists': ['Pod', 'NetworkPolicy'].map((kind) => dump(buildTypedList(kind))).join('---\n'),
    'anchors and merge keys': text
      .replace('- { port: 53, protocol: UDP }', '- &dns { port: 0x35, protocol: UDP }')
      .replace('{ port: 53, protocol: TCP }', '{ <<: *dns, protocol: TCP }'),
    'a duplicate label key': text.replace('{ app: web }', '{ app: web, app: web }'),
    'duplicate objects': `${text}---\n${text}`,
  };
  test.each(Object.keys(encodings))('reads %s', (encoding) => {
    expect(
      runTapwall(['test', 'examples/shop/expected.tsv', '-f', createTempPath('all.yaml', encodings[encoding])]),
    ).toMatchObject({
      stderr: '',
      stdout: '9 passed, 0 failed\n',
    });
  });
});
