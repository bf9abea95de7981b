import { execFileSync } from 'node:child_process';
import { describe, expect, test } from 'vitest';
import { createTempPath, hasRequirements, runTapwall } from '../support/environment.ts';

describe('capture files', () => {
  test.skipIf(!hasRequirements('zstd'))('may be compressed with zstd', async () => {
    const compressed = execFileSync('zstd', ['-c', 'fixtures/pcaps/shop.pcap']);
    expect(runTapwall(['replay', createTempPath('in.zst', compressed), '-f', 'examples/shop']).stdout).toContain(
      '48 dropped',
    );
    expect(runTapwall(['replay', '-', '-f', 'examples/shop'], { input: compressed }).stdout).toContain('48 dropped');
  });
});
