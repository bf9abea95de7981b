import { spawnSync } from 'node:child_process';
import { existsSync, globSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { createProgram } from '../../src/cli/program.ts';
import { hasRequirements, runTapwall } from '../support/environment.ts';
import { Process } from '../support/network.ts';
import { buildOutputPattern, createMockClone, createShellRunner, parseTranscript } from '../support/transcript.ts';
import { network } from './live/rig.ts';

const PAGES = ['README.md', 'CHANGELOG.md', ...globSync('docs/*.md')];
const OFFLINE_PAGES = ['README.md', 'docs/ci.md', 'docs/captures.md', 'docs/vms.md'];
const LIVE_PAGES = ['docs/lab.md', 'docs/wire.md'];

async function verifyTranscript(page, terminal) {
  const runCommand = createShellRunner(terminal);
  for (const { command, expectedOutput } of parseTranscript(page)) {
    const [getOutput, pattern] = [await runCommand(command), buildOutputPattern(expectedOutput)];
    // Mismatched output is compared as text, so that the failure shows a diff.
    const getNormalizedOutput = () => (pattern.test(getOutput()) ? expectedOutput : getOutput());
    await expect
      .poll(getNormalizedOutput, { message: command, timeout: command.endsWith('&') ? 20_000 : 500 })
      .toBe(expectedOutput);
  }
}

test.each(OFFLINE_PAGES)('the transcripts in %s match the command output', async (page) => {
  // These run outside any namespace, so they must not start a lab or touch a device.
  for (const { command } of parseTranscript(page))
    expect(command).toMatch(/^(echo|tapwall (check|test|validate|replay|matrix|diff|learn)) /);
  const terminal = new Process(['bash']);
  onTestFinished(() => void terminal.stop());
  await verifyTranscript(page, terminal);
});

test.skipIf(!hasRequirements('root', 'ip', 'unshare', 'curl', 'python3')).each(LIVE_PAGES)(
  'the transcripts in %s match the command output',
  async (page) => {
    // The PID namespace terminates background jobs, and the mount namespace discards named network namespaces.
    const unshareCommand = ['unshare', '--pid', '--fork', '--kill-child', '--mount-proc'];
    await verifyTranscript(
      page,
      network.createHost().start(...unshareCommand, 'sh', '-ec', 'mount -t tmpfs tmpfs /run/netns; exec bash'),
    );
  },
);

test('every transcript is run', () => {
  expect(PAGES.filter((page) => parseTranscript(page).length > 0).sort()).toEqual(
    [...OFFLINE_PAGES, ...LIVE_PAGES].sort(),
  );
});

test.each([
  ['a\n', 'a\nb\n', false],
  ['a.c\n', 'abc\n', false],
  ['', 'a\n', false],
  ['a ...\n', 'a b\nc\n', false],
  ['a ...\n...\nd\n', 'a b\nb\nc\nd\n', true],
])('the transcript text %j matches the output %j: %s', (expected, output, isMatch) => {
  expect(buildOutputPattern(expected).test(output)).toBe(isMatch);
});

const listAnchors = (page) =>
  [...readFileSync(page, 'utf8').matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

test.each(PAGES)('every relative link in %s resolves', (page) => {
  for (const [link, path, anchor] of readFileSync(page, 'utf8').matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)) {
    const target = path ? join(dirname(page), path) : page;
    expect(existsSync(target), link).toBe(true);
    if (anchor) expect(listAnchors(target), link).toContain(anchor);
  }
});

function runShellScript(script) {
  const cwd = createMockClone();
  const env = { ...process.env, PATH: `${cwd}:${process.env.PATH}` };
  return spawnSync('sh', ['-ec', script], { cwd, env, encoding: 'utf8', timeout: 50_000 });
}

test('the demo script prints a replay summary', () => {
  const { demo } = JSON.parse(readFileSync('package.json', 'utf8')).scripts;
  expect(runShellScript(demo.replace(/.*dist\/tapwall\.cjs/, 'tapwall')).stdout).toContain('Top dropped connections');
});

const listCommandPaths = (command, path = []) => [
  path,
  ...command.commands
    .filter((subcommand) => subcommand.description())
    .flatMap((subcommand) => listCommandPaths(subcommand, [...path, subcommand.name()])),
];

test.each(listCommandPaths(createProgram()).map((path) => [path]))('--help of %j has an example', (path) => {
  const [, example] = /^Example:\n {2}(.*)/m.exec(runTapwall([...path, '--help']).stdout);
  expect(example).toMatch(new RegExp(`^tapwall ${path.join(' ')}`));
  if (/^(check|test|validate|replay|matrix|diff|learn)$/.test(path[0]))
    expect([0, 1]).toContain(runShellScript(example).status);
});

test('--help lists every command in a group', () => {
  const { stdout } = runTapwall(['--help']);
  expect(stdout).toMatch(/^Evaluate observed traffic:\n {2}replay /m);
  expect(stdout).not.toMatch(/^Commands:/m);
});
