// Runs `npm ci` if node_modules is missing or older than the lock file, so that one command builds a fresh clone.
import { execSync } from 'node:child_process';
import { statSync } from 'node:fs';

const getModifiedTime = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (getModifiedTime('node_modules/.package-lock.json') < getModifiedTime('package-lock.json')) {
  execSync('npm ci --include=dev --ignore-scripts', { stdio: ['ignore', 2, 2] });
}
