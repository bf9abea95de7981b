import { readdirSync, readFileSync } from 'node:fs';
import { CORPUS, hasCorpus } from './environment.ts';

export const listCorpusFiles = (directory, pattern) =>
  hasCorpus ? readdirSync(`${CORPUS}/${directory}`).filter((name) => pattern.test(name)) : ['(no corpus)'];
export const readCorpusFile = (path) => readFileSync(`${CORPUS}/${path}`, 'utf8');
