import { SHIFT } from './layout.ts';

// Per-connection state outside the conntrack entry. Entries are allocated densely, so these are plain arrays.

export class ConnectionMap<T> {
  private readonly values: (T | undefined)[] = [undefined];

  get(connection: number): T | undefined {
    return this.values[connection >> SHIFT];
  }

  set(connection: number, value: T | undefined): void {
    const { values } = this;
    const id = connection >> SHIFT;
    // A gap would turn the array into a dictionary.
    while (values.length <= id) values.push(undefined);
    values[id] = value;
  }
}

/** Circular doubly linked lists of connections. A list is identified by its oldest member, or 0 if it is empty. */
export class ConnectionLists {
  /** For each connection, its next and its previous member. Both are 0 if it is in no list. */
  private readonly links: Int32Array;

  constructor(capacity: number) {
    this.links = new Int32Array(2 * (capacity + 1));
  }

  getNext(connection: number): number {
    return this.links[connection >> (SHIFT - 1)]!;
  }

  /** Returns the list's new head. */
  append(head: number, connection: number): number {
    const tail = head === 0 ? connection : this.links[(head >> (SHIFT - 1)) + 1]!;
    this.link(tail, connection);
    this.link(connection, head || connection);
    return head || connection;
  }

  /** Returns the list's new head. */
  remove(head: number, connection: number): number {
    const { links } = this;
    const index = connection >> (SHIFT - 1);
    const next = links[index]!;
    this.link(links[index + 1]!, next);
    links[index] = links[index + 1] = 0;
    return next === connection ? 0 : head === connection ? next : head;
  }

  private link(previous: number, next: number): void {
    this.links[previous >> (SHIFT - 1)] = next;
    this.links[(next >> (SHIFT - 1)) + 1] = previous;
  }
}
