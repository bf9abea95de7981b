import type { Address } from '../../net/address.ts';
import { IS_EVALUATED, IS_NEW_DENIAL } from '../../packet/descriptor.ts';
import { getServerPort } from '../../packet/flow-key.ts';
import { type Frame, getDestinationAddress, getSourceAddress } from '../../packet/frame.ts';
import type { L7Metadata } from '../../packet/l7-metadata.ts';
import { isDenial, REPLY } from '../../packet/reasons.ts';

const MAX_PATH_LENGTH = 200;

/** Aggregates one connection's frames that had one verdict. The only input to summaries, coverage and `learn`. */
export interface ConnectionRecord {
  readonly client: Address;
  readonly server: Address;
  readonly protocol: number;
  readonly clientPort: number;
  /** For ICMP, the type. */
  readonly serverPort: number;
  /** The cached FQDNs of the server. */
  readonly names: readonly string[];
  readonly verdict: number;
  readonly hasSeenReply: boolean;
  /** 0 if an earlier record had this connection and verdict, or else 1. */
  readonly connections: number;
  readonly frames: number;
  /** Flow logs only: one request on the connection, and whether the source cluster's policy dropped it. */
  readonly request?: LoggedRequest;
  readonly isDropped?: boolean;
  /** Captures only: a sample request that L7 rules denied, for reports. */
  readonly deniedRequest?: LoggedRequest;
  readonly isFirstRequestDenied?: boolean;
}

/** An HTTP request, a DNS query or a TLS server name. */
export interface LoggedRequest {
  /** True if the request was inspected at the server's ingress. */
  readonly isIngress: boolean;
  readonly method?: string;
  readonly host?: string;
  readonly path?: string;
  /** Each header is formatted as `Name: value`. */
  readonly headers?: readonly string[];
  readonly query?: string;
  readonly serverName?: string;
}

export function formatLoggedRequest({ method, path, query, serverName }: LoggedRequest): string {
  return method ? `${method} ${path}` : query ? `DNS for ${query}` : `TLS to ${serverName}`;
}

export interface RecordSink {
  /** Records are created only for verdicts that this accepts. */
  accepts(verdict: number): boolean;
  add(record: ConnectionRecord): void;
}

export function joinRecordSinks(sinks: readonly RecordSink[]): RecordSink {
  if (sinks.length === 1) return sinks[0]!;
  return {
    accepts: (verdict) => sinks.some((sink) => sink.accepts(verdict)),
    add(record) {
      for (const sink of sinks) if (sink.accepts(record.verdict)) sink.add(record);
    },
  };
}

/** For a frame that no connection has counted: it is untracked, or its verdict differs from its connection's. */
export function createFrameRecord(frame: Frame, isReply = (frame.verdict & REPLY) !== 0): ConnectionRecord {
  return {
    client: isReply ? getDestinationAddress(frame) : getSourceAddress(frame),
    server: isReply ? getSourceAddress(frame) : getDestinationAddress(frame),
    protocol: frame.protocol,
    clientPort: isReply ? frame.dstPort : frame.srcPort,
    serverPort: getServerPort(frame, isReply),
    names: frame.l7Metadata?.names ?? [],
    verdict: frame.verdict & ~REPLY,
    hasSeenReply: false,
    connections: frame.hasFlag(IS_EVALUATED | IS_NEW_DENIAL) ? 1 : 0,
    frames: 1,
    deniedRequest: findDeniedRequest(frame.l7Metadata),
    isFirstRequestDenied: isFirstRequestDenied(frame.l7Metadata),
  };
}

export function isFirstRequestDenied(l7Metadata: L7Metadata | undefined): boolean {
  const record = l7Metadata?.records[0];
  return !!record?.isFirst && isDenial(record.verdict);
}

export function findDeniedRequest(l7Metadata: L7Metadata | undefined): LoggedRequest | undefined {
  const record = l7Metadata?.records.find(({ verdict }) => isDenial(verdict));
  if (record?.kind === 'http')
    return { isIngress: record.isIngress, method: record.method, path: record.target.slice(0, MAX_PATH_LENGTH) };
  return (
    record && {
      isIngress: false,
      ...(record.kind === 'dns' ? { query: record.query } : { serverName: record.serverName ?? 'no name' }),
    }
  );
}
