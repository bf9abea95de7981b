import { isMatchAllPattern, matchesDomain } from '../rules/domains.ts';

const MAX_CACHED_NAMES = 1 << 14;
/** The limit of a DNS name. A TLS server name can have 64 KiB, which no quota would account for. */
const MAX_CACHED_NAME_LENGTH = 255;
const MAX_CACHED_CLASSES = 1 << 16;

/** A trie of patterns by label, from the right. All labels that contain `*` share the child named `*`. */
interface PatternNode {
  readonly children: Map<string, PatternNode>;
  readonly patterns: string[];
}

/**
 * Maps a domain name to an integer class, such that names of one class match the same `patternLists` and so have the
 * same verdicts. Class 0 matches none. The cost depends on a name's labels, not on the number of patterns.
 */
export class DomainClassifier {
  private readonly root = createNode();
  private readonly listIdsByPattern = new Map<string, number[]>();
  private readonly classByName = new Map<string, number>();
  private readonly classByKey = new Map<string, number>();
  private classCount = 0;
  /** A lookup or connection classifies its names several times in a row. */
  private lastName = '';
  private lastClass = -1;
  private lastSet: readonly string[] = [];
  private lastSetClass = 0;

  constructor(patternLists: Iterable<readonly string[]>) {
    const distinctLists = new Map(Array.from(patternLists, (list) => [list.join(), list]));
    for (const [listId, list] of [...distinctLists.values()].entries())
      for (const pattern of list) this.listIdsByPattern.getOrInsert(pattern, []).push(listId);
    for (const pattern of this.listIdsByPattern.keys()) {
      let node = this.root;
      for (const label of isMatchAllPattern(pattern) ? [] : pattern.split('.').reverse())
        node = node.children.getOrInsertComputed(label.includes('*') ? '*' : label, createNode);
      node.patterns.push(pattern);
    }
  }

  classify(name: string): number {
    if (name !== this.lastName || this.lastClass < 0) {
      this.lastClass = this.findClass(name);
      this.lastName = name;
    }
    return this.lastClass;
  }

  /** Returns a class that is equal for name sets in which the same lists match some name. */
  classifySet(names: readonly string[]): number {
    if (names !== this.lastSet) {
      this.lastSetClass = this.findSetClass(names);
      this.lastSet = names;
    }
    return this.lastSetClass;
  }

  private findClass(name: string): number {
    if (this.listIdsByPattern.size === 0) return 0;
    const cached = this.classByName.get(name);
    if (cached !== undefined) return cached;
    const listIds: number[] = [];
    this.collectListIds(this.root, name, name.length, listIds);
    const nameClass = listIds.length === 0 ? 0 : this.internClass('lists', listIds);
    if (name.length > MAX_CACHED_NAME_LENGTH) return nameClass;
    if (this.classByName.size >= MAX_CACHED_NAMES) this.classByName.clear();
    this.classByName.set(name, nameClass);
    return nameClass;
  }

  private findSetClass(names: readonly string[]): number {
    let setClass = 0;
    for (let i = 0; i < names.length; i++) {
      const nameClass = this.classify(names[i]!);
      if (nameClass !== 0 && setClass !== 0 && nameClass !== setClass)
        return this.internClass(
          'classes',
          names.map((name) => this.classify(name)),
        );
      setClass ||= nameClass;
    }
    return setClass;
  }

  /** The labels of `name` before `end` remain to be matched. The trie only selects candidates for `matchesDomain`. */
  private collectListIds(node: PatternNode, name: string, end: number, listIds: number[]): void {
    for (const pattern of node.patterns)
      if (matchesDomain(pattern, name)) for (const listId of this.listIdsByPattern.get(pattern)!) listIds.push(listId);
    if (end < 0 || node.children.size === 0) return;
    const dotIndex = end === 0 ? -1 : name.lastIndexOf('.', end - 1);
    const literalChild = node.children.get(name.slice(dotIndex + 1, end));
    const wildcardChild = node.children.get('*');
    if (literalChild && literalChild !== wildcardChild) this.collectListIds(literalChild, name, dotIndex, listIds);
    if (wildcardChild) this.collectListIds(wildcardChild, name, dotIndex, listIds);
  }

  /** Class numbers are never reused, so clearing the cache only splits a class. */
  private internClass(kind: string, ids: readonly number[]): number {
    if (this.classByKey.size >= MAX_CACHED_CLASSES) this.classByKey.clear();
    const key = ids.length === 1 ? kind + ids[0] : kind + [...new Set(ids)].sort((a, b) => a - b).join();
    return this.classByKey.getOrInsertComputed(key, () => ++this.classCount);
  }
}

function createNode(): PatternNode {
  return { children: new Map(), patterns: [] };
}
