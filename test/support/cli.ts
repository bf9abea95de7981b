import { createTempPath, runTapwall } from './environment.ts';
import { formatManifests } from './objects.ts';

export const runInShop = (...args) => runTapwall([...args, '-f', 'examples/shop']);
export const writeManifests = (objects) => createTempPath('objects.yaml', formatManifests(objects));
