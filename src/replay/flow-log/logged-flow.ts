import type { LoggedRequest } from '../../datapath/conntrack/record.ts';
import type { RecordedVerdict } from '../../flows/hubble/parser.ts';

/** The fields of a flow that evaluation needs. Source and destination are the packet's, not the connection's. */
export interface LoggedFlow {
  readonly time: string;
  /** Peer IDs; see identities.ts. */
  readonly src: number;
  readonly dst: number;
  readonly srcAddress: string;
  readonly dstAddress: string;
  readonly protocol: number;
  readonly srcPort: number;
  readonly dstPort: number;
  readonly role: 'request' | 'reply' | 'translation';
  readonly recorded: RecordedVerdict;
  /** Whether the flow shows that the server's side accepted the connection. */
  readonly isDelivered: boolean;
  /** The server's DNS names. */
  readonly names: readonly string[];
  readonly request: LoggedRequest | null;
}

/** A LoggedFlow as a tuple, because the keys would take longer to serialize and parse than the values. */
export type PackedFlow = readonly [
  time: string,
  src: number,
  dst: number,
  srcAddress: string,
  dstAddress: string,
  protocol: number,
  srcPort: number,
  dstPort: number,
  role: LoggedFlow['role'],
  recorded: RecordedVerdict,
  isDelivered: boolean,
  names: readonly string[],
  request: LoggedRequest | null,
];

export function unpackFlow(flow: PackedFlow): LoggedFlow {
  return {
    time: flow[0],
    src: flow[1],
    dst: flow[2],
    srcAddress: flow[3],
    dstAddress: flow[4],
    protocol: flow[5],
    srcPort: flow[6],
    dstPort: flow[7],
    role: flow[8],
    recorded: flow[9],
    isDelivered: flow[10],
    names: flow[11],
    request: flow[12],
  };
}
