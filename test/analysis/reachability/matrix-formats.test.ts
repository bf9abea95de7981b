import { describe, expect, test } from 'vitest';
import { writeManifests } from '../../support/cli.ts';
import { createEgressPolicy, createPortRule } from '../../support/connection.ts';
import { runTapwall } from '../../support/environment.ts';
import { PODS } from '../../support/objects.ts';

describe('matrix formats', () => {
  test('escapes manifest text in every output format', () => {
    const path = '=1"]|<b>`\\\\';
    const manifests = writeManifests([
      ...PODS,
      createEgressPolicy([createPortRule(80, { rules: { http: [{ path }] } })]),
    ]);
    const renderMatrix = (format) => runTapwall(['matrix', '-f', manifests, '-o', format]).stdout;
    expect(renderMatrix('dot')).toContain(`${String.raw`path =1\"]|<b>`}\`\\\\\\\\)"]`);
    expect(renderMatrix('mermaid')).toContain('path #61;1#34;#93;#124;#60;b#62;#96;#92;#92;#41;"|');
    expect(renderMatrix('csv')).toContain('"80/TCP (only HTTP path =1""]');
    expect(runTapwall(['diff', '--base', writeManifests(PODS), '-f', manifests, '-o', 'markdown']).stdout).toContain(
      String.raw`=1"]\|<b>\u{60}`,
    );
  });
});
