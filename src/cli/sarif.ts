import { relative } from 'node:path';
import { SarifBuilder, SarifResultBuilder, SarifRunBuilder } from 'node-sarif-builder';
import manifest from '../../package.json' with { type: 'json' };
import type { Diagnostic } from '../manifests/diagnostic.ts';

/** Paths are relative to the working directory, which code scanning treats as the repository root. */
export function toSarif(diagnostics: readonly Diagnostic[]): object {
  const run = new SarifRunBuilder().initSimple({ toolDriverName: manifest.name, toolDriverVersion: manifest.version });
  for (const { severity, code, file, line, object, field, message } of diagnostics) {
    const result = new SarifResultBuilder().initSimple({
      level: severity,
      ruleId: code,
      messageText: [object, field, message].filter(Boolean).join(': '),
      fileUri: relative('', file).split('/').map(encodeURIComponent).join('/'),
      startLine: line || 1,
    });
    run.addResult(result);
  }
  const log = new SarifBuilder();
  log.addRun(run);
  return log.buildSarifOutput();
}
