import { createError, ManifestError } from '../../manifests/diagnostic.ts';
import type { Policy } from '../rules/model.ts';

const MAX_TABLE_BYTES = 1 << 30;
export const MAX_TABLE_WORDS = MAX_TABLE_BYTES / 4;

export class TableSizeError extends Error {
  override message = `the policy tables exceed the size limit of ${MAX_TABLE_BYTES >> 20} MiB`;
}

export function checkTableSize(wordCount: number): void {
  if (wordCount > MAX_TABLE_WORDS) throw new TableSizeError();
}

/** The limit applies to all `policies` together, so the error is attributed to the one with the most rules. */
export function toManifestError({ message }: TableSizeError, policies: readonly Policy[]): ManifestError {
  const largest = policies.reduce((max, policy) => (policy.rules.length > max.rules.length ? policy : max));
  return new ManifestError([
    createError(largest.manifest!, [], `${message}; this policy has the most rules (${largest.rules.length})`),
  ]);
}
