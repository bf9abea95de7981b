import { globSync, readFileSync } from 'node:fs';
import { defineConfig } from 'vitest/config';

const E2E_FILES = 'test/e2e/**/*.test.ts';
const MODULE_FILES = '{test,examples}/**/*.test.ts';
// vi.mock has no effect on modules that an earlier file has loaded, so each of these files needs a new worker.
const mockingFiles = globSync(MODULE_FILES, { exclude: [E2E_FILES] }).filter((path) =>
  readFileSync(path, 'utf8').includes('vi.mock('),
);

const createProject = (name: string, options: object) => ({ extends: true as const, test: { name, ...options } });

// `--mode unit` omits test/e2e, tests tagged `slow`, and tests that call hasRequirements for root or another program.
export default defineConfig(({ mode }) => ({
  test: {
    testTimeout: 60_000,
    hookTimeout: 120_000,
    setupFiles: ['test/support/setup.ts'],
    tags: [{ name: 'slow', description: 'Takes about 1 s or more, because of its input size or real-time waits.' }],
    ...(mode === 'unit' && { tagsFilter: ['!slow'] }),
    projects: [
      // Files share a worker, because loading src for each file would take longer than the tests.
      createProject('modules', {
        include: [MODULE_FILES],
        exclude: [E2E_FILES, ...mockingFiles],
        isolate: false,
        maxWorkers: '100%',
      }),
      createProject('mocks', { include: mockingFiles, maxWorkers: '100%' }),
      // Live tests are sensitive to CPU contention, so they run last, and vitest's default leaves one core free.
      ...(mode === 'unit' ? [] : [createProject('e2e', { include: [E2E_FILES], sequence: { groupOrder: 1 } })]),
    ],
  },
}));
