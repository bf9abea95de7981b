import { parseProtocol } from '../../net/protocols.ts';
import type { Cluster } from '../../policy/cluster.ts';
import { compilePolicy } from '../../policy/compiler/compile.ts';
import { resolveBackends } from '../../policy/compiler/service-map.ts';
import { toPortKey } from '../../policy/compiler/tables.ts';
import { type Assertion, AssertionChecker, type Counterexample, listExamplePorts } from '../reachability/assertions.ts';
import {
  createUnlabeledPods,
  isPeerSetSyntax,
  parseNamespaceWildcard,
  type ResolvedPeerSet,
  resolvePeerSet,
} from '../reachability/peer-sets.ts';
import { getL7Constraint, type PortSets } from '../reachability/port-set.ts';
import { fromKeyRanges, isPortSetSyntax, parsePortSet } from '../reachability/port-set-format.ts';
import type { EndpointSpec } from '../solver/endpoint-spec.ts';
import { addHypotheticalEndpoints } from '../solver/hypothetical-endpoints.ts';
import { findAllowedFlows, listEndpointSpecs } from '../solver/hypothetical-flows.ts';
import { Checker, type CheckOptions, type CheckResult } from './check.ts';
import { assertKnownBackends, parseHypotheticalPeers } from './peer-resolver.ts';
import { listL7Fields, type TableRow } from './table-rows.ts';

export interface TestFailure extends Omit<TableRow, 'verdict'> {
  readonly expected: string;
  readonly actual: string;
  /** A counterexample, for a row that denotes a set of connections. */
  readonly connection?: { readonly src: string; readonly dst: string; readonly port: string };
  readonly result: CheckResult;
}

export interface TestResult {
  readonly passed: number;
  readonly failed: number;
  readonly failures: readonly TestFailure[];
  /** The assumptions that the results depend on. */
  readonly notes?: readonly string[];
}

const MAX_NOTES = 20;

function isSetRow({ src, dst, proto, port }: TableRow): boolean {
  return isPeerSetSyntax(src) || isPeerSetSyntax(dst) || isPortSetSyntax(proto, port);
}

function captureError<T>(callback: () => T): T | Error {
  try {
    return callback();
  } catch (error) {
    return error as Error;
  }
}

/** Evaluates the rows of a test table in order. */
export class TableTest {
  private readonly checker: Checker;
  private readonly peerSets = new Map<string, ResolvedPeerSet | Error>();
  /** Created only if some row denotes a set of connections. */
  private readonly assertionChecker: AssertionChecker | undefined;
  /** A single-member set for each backend or pod that a Service or a port name may resolve to. */
  private readonly singletonSets = new Map<object | string, ResolvedPeerSet>();

  constructor(cluster: Cluster, rows: readonly TableRow[], options: CheckOptions = {}) {
    const { namespace = 'default' } = options;
    const texts = [...new Set(rows.flatMap(({ src, dst }) => [src, dst]))];
    const namespaces = texts.flatMap((text) => parseNamespaceWildcard(text) ?? []);
    const flows = texts.includes('*') || namespaces.length > 0 ? findAllowedFlows(cluster, namespaces) : [];
    // An invalid `src` or `dst` is reported later, with its line number.
    const listSpecs = (text: string, port = ''): EndpointSpec[] => {
      const specs = captureError(() => parseHypotheticalPeers(cluster, [text], namespace, port));
      return specs instanceof Error ? [] : specs;
    };
    const namedPortRows = rows.filter(({ port }) => /^[a-z]/i.test(port));
    const requested = [
      ...texts.flatMap((text) => listSpecs(text)),
      ...namedPortRows.flatMap(({ dst, proto, port }) => listSpecs(dst, `${port}/${proto}`)),
    ];
    const compiled = compilePolicy(
      addHypotheticalEndpoints(cluster, [
        ...listEndpointSpecs(flows),
        ...createUnlabeledPods(cluster, texts),
        ...requested,
      ]),
    );
    this.checker = new Checker(compiled, options);
    if (!rows.some(isSetRow)) return;
    for (const text of texts)
      this.peerSets.set(
        text,
        captureError(() => resolvePeerSet(compiled, text, namespace)),
      );
    const validSets = [...this.peerSets.values()].filter(
      (peerSet): peerSet is ResolvedPeerSet => !(peerSet instanceof Error),
    );
    const namedPortSets = new Set(namedPortRows.map(({ dst }) => this.peerSets.get(dst)));
    for (const set of validSets.filter((peerSet) => peerSet.peer?.service || namedPortSets.has(peerSet))) {
      for (const endpoint of set.matchesAll ? compiled.cluster.endpoints : set.endpoints)
        this.singletonSets.set(endpoint, { isWildcard: false, endpoints: new Set([endpoint]) });
      for (const { address, endpoint } of set.peer?.addresses ?? [])
        if (!endpoint)
          this.singletonSets.set(
            address.text,
            resolvePeerSet(compiled, `${address.text}/${address.length}`, namespace),
          );
    }
    this.assertionChecker = new AssertionChecker(compiled, flows, [...validSets, ...this.singletonSets.values()]);
  }

  /** An invalid row is an error, not a test failure. All invalid rows are reported in one exception. */
  run(file: string, rows: readonly TableRow[]): TestResult {
    if (rows.length === 0) throw new Error(`${file}: the table has no rows, so nothing was tested`);
    const failures: TestFailure[] = [];
    const errors: string[] = [];
    const notes = new Set(rows.some(isSetRow) ? this.checker.evaluator.assumptions.listNotes() : []);
    for (const row of rows) {
      try {
        const failure = this.evaluateRow(row);
        if (failure) failures.push(failure);
        if (!failure && notes.size < MAX_NOTES && !isSetRow(row))
          for (const note of this.checker.listAssumptions(row.src, row.dst, `${row.port}/${row.proto}`))
            notes.add(`${file}:${row.line}: ${note}`);
      } catch (error) {
        errors.push(`${file}:${row.line}: ${(error as Error).message}`);
      }
    }
    if (errors.length > 0) throw new Error(errors.join('\n'));
    return {
      passed: rows.length - failures.length,
      failed: failures.length,
      failures,
      notes: notes.size > 0 ? [...notes] : undefined,
    };
  }

  /** Marks a row's connections as covered, so that later rows skip them. It does not check the row. */
  markCovered(row: TableRow): void {
    for (const assertion of this.buildAssertions(row)) this.assertionChecker!.markCovered(assertion);
  }

  *findCounterexamples(row: TableRow, reportAll = false): Generator<Counterexample> {
    for (const assertion of this.buildAssertions(row))
      yield* this.assertionChecker!.findCounterexamples(assertion, row.verdict.toLowerCase() === 'allow', reportAll);
  }

  get sets(): PortSets {
    return this.assertionChecker!.sets;
  }

  private evaluateRow(tableRow: TableRow): TestFailure | undefined {
    const { verdict, ...row } = tableRow;
    const expected = verdict.toLowerCase();
    if (expected !== 'allow' && expected !== 'deny')
      throw new Error(`the verdict must be allow or deny, not "${verdict}"`);
    if (row.proto !== '*' && parseProtocol(row.proto) === undefined)
      throw new Error(`the proto must be TCP, UDP, SCTP, ICMP, an IP protocol or *, not ${JSON.stringify(row.proto)}`);
    const checkConnection = (src: string, dst: string, port: string, isLiteral = false): TestFailure | undefined => {
      const query = { ...row, isLiteral };
      if (this.checker.isAllowed(src, dst, port, query) === (expected === 'allow')) return undefined;
      const result = this.checker.check(src, dst, port, query);
      return { ...row, expected, actual: result.verdict, result };
    };
    const checkSetRow = (): TestFailure | undefined => {
      for (const { src, dst, ports } of this.findCounterexamples(tableRow)) {
        for (const port of listExamplePorts(ports)) {
          const failure = checkConnection(src.reference, dst.reference, port, true);
          if (failure) return { ...failure, connection: { src: src.name, dst: dst.name, port } };
        }
      }
      return undefined;
    };
    const failure = isSetRow(tableRow) ? checkSetRow() : checkConnection(row.src, row.dst, `${row.port}/${row.proto}`);
    // A row that denies one request or name does not cover the other traffic on its port.
    if (this.assertionChecker && (expected === 'allow' || listL7Fields(row).length === 0)) this.markCovered(tableRow);
    return failure;
  }

  /** Expands a Service to its backends' target ports, and a port name to each pod's port number. */
  private buildAssertions(row: TableRow): Assertion[] {
    const { sets } = this;
    const [src, dst] = [row.src, row.dst].map((text) => {
      const peerSet = this.peerSets.get(text)!;
      if (peerSet instanceof Error) throw peerSet;
      return peerSet;
    }) as [ResolvedPeerSet, ResolvedPeerSet];
    if (src.peer?.service || src.peer?.domain)
      throw new Error(`"${row.src}" is a Service or a domain name, which cannot be a source`);
    const ports = parsePortSet(sets, row.proto, row.port);
    const matchesPort = ({ name, protocol, port }: { name?: string; protocol: number; port: number }): boolean =>
      'name' in ports
        ? ports.name === name && (ports.protocol ?? protocol) === protocol
        : getL7Constraint(ports, toPortKey(protocol, port)) !== undefined;
    const createAssertion = (singleton: ResolvedPeerSet | undefined, protocol: number, port: number): Assertion[] =>
      singleton
        ? [
            {
              src,
              dst: singleton,
              ports: fromKeyRanges(sets, [[toPortKey(protocol, port), toPortKey(protocol, port)]]),
            },
          ]
        : [];
    const service = dst.peer?.service;
    assertKnownBackends(service);
    if (service)
      return service.ports
        .filter(matchesPort)
        .flatMap((port) => resolveBackends(this.checker.compiled, port))
        .flatMap(({ endpoint, address, protocol, port }) =>
          createAssertion(this.singletonSets.get(endpoint ?? address.text), protocol, port),
        );
    if (!('name' in ports)) return [{ src, dst, ports }];
    const assertions = [...(dst.matchesAll ? this.checker.compiled.cluster.endpoints : dst.endpoints)].flatMap(
      (endpoint) =>
        endpoint.ports
          .filter(matchesPort)
          .flatMap(({ protocol, port }) => createAssertion(this.singletonSets.get(endpoint), protocol, port)),
    );
    if (assertions.length === 0) throw new Error(`no pod of "${row.dst}" declares a port named "${ports.name}"`);
    return assertions;
  }
}
