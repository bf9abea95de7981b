import {
  buildAttribute,
  buildStringAttribute,
  checkNetlinkReply,
  decodeString,
  type NetlinkSocket,
  parseAttributes,
  REQUEST_ACK,
  REQUEST_CREATE,
  REQUEST_DUMP,
} from './netlink.ts';
import { INTERFACE_INDEX } from './rtnetlink.ts';

// Requests for a device's clsact qdisc and its filters; see rtnetlink(7).

const RTM_NEWQDISC = 36;
const RTM_DELQDISC = 37;
const RTM_GETQDISC = 38;
const RTM_NEWTFILTER = 44;
const RTM_DELTFILTER = 45;
const RTM_GETTFILTER = 46;
const TCMSG = 20;
const TCM_HANDLE = 8;
const TCM_PARENT = 12;
const TCM_PREFERENCE = 18;
const CLSACT_PARENTS = { ingress: 0xfffffff2, egress: 0xfffffff3 };
const TCA_KIND = 1;
const TCA_OPTIONS = 2;
const TCA_CHAIN = 11;
const TCA_INGRESS_BLOCK = 13;
const TCA_EGRESS_BLOCK = 14;
const TCM_PROTOCOL = 16;
const ETH_P_ALL = 3;
const CLSACT = { parent: 0xfffffff1, handle: 0xffff0000 };

export type TcHook = keyof typeof CLSACT_PARENTS;

export interface TcFilter {
  readonly kind: string;
  readonly chain: number;
  readonly preference: number;
  readonly handle: number;
  readonly options: Map<number, Buffer>;
}

/** Returns the qdisc whose parent is TC_H_CLSACT, with its shared filter block, if any. */
export function readIngressQdisc(
  rtnetlink: NetlinkSocket,
  index: number,
): { kind: string; block?: number } | undefined {
  const qdisc = checkNetlinkReply(
    rtnetlink.sendRequest(RTM_GETQDISC, REQUEST_DUMP, buildTcHeader(index, 0)),
    "list a device's qdiscs",
  ).find(
    (message) => message.readInt32LE(INTERFACE_INDEX) === index && message.readUInt32LE(TCM_PARENT) === CLSACT.parent,
  );
  if (!qdisc) return undefined;
  const attributes = parseAttributes(qdisc.subarray(TCMSG));
  const block = attributes.get(TCA_INGRESS_BLOCK) ?? attributes.get(TCA_EGRESS_BLOCK);
  return { kind: decodeString(attributes.get(TCA_KIND)), block: block?.readUInt32LE() };
}

export function addClsact(rtnetlink: NetlinkSocket, index: number): void {
  checkNetlinkReply(
    rtnetlink.sendRequest(RTM_NEWQDISC, REQUEST_CREATE, buildClsactRequest(index)),
    'add a clsact qdisc',
  );
}

export function deleteClsact(rtnetlink: NetlinkSocket, index: number): void {
  checkNetlinkReply(
    rtnetlink.sendRequest(RTM_DELQDISC, REQUEST_ACK, buildClsactRequest(index)),
    'delete a clsact qdisc',
  );
}

/** Adds or replaces an ETH_P_ALL filter. Deletes it if `options` is undefined. */
export function setFilter(
  rtnetlink: NetlinkSocket,
  index: number,
  hook: TcHook,
  { kind, preference, handle }: Pick<TcFilter, 'kind' | 'preference' | 'handle'>,
  options?: Buffer[],
): void {
  const header = buildTcHeader(index, CLSACT_PARENTS[hook], handle);
  header.writeUInt16BE(ETH_P_ALL, TCM_PROTOCOL);
  header.writeUInt16LE(preference, TCM_PREFERENCE);
  const request = Buffer.concat([
    header,
    buildStringAttribute(TCA_KIND, kind),
    ...(options ? [buildAttribute(TCA_OPTIONS, ...options)] : []),
  ]);
  const replies = options
    ? rtnetlink.sendRequest(RTM_NEWTFILTER, REQUEST_CREATE, request)
    : rtnetlink.sendRequest(RTM_DELTFILTER, REQUEST_ACK, request);
  checkNetlinkReply(replies, `change a tc ${hook} filter`);
}

export function readFilters(rtnetlink: NetlinkSocket, index: number, hook: TcHook): TcFilter[] {
  const request = buildTcHeader(index, CLSACT_PARENTS[hook]);
  return checkNetlinkReply(
    rtnetlink.sendRequest(RTM_GETTFILTER, REQUEST_DUMP, request),
    "list a device's tc filters",
  ).flatMap((filter) => {
    const attributes = parseAttributes(filter.subarray(TCMSG));
    // The dump has one header message without options for each preference.
    if (!attributes.has(TCA_OPTIONS)) return [];
    return {
      kind: decodeString(attributes.get(TCA_KIND)),
      chain: attributes.get(TCA_CHAIN)?.readUInt32LE() ?? 0,
      preference: filter.readUInt16LE(TCM_PREFERENCE),
      handle: filter.readUInt32LE(TCM_HANDLE),
      options: parseAttributes(attributes.get(TCA_OPTIONS)),
    };
  });
}

function buildTcHeader(index: number, parent: number, handle = 0): Buffer {
  const header = Buffer.alloc(TCMSG);
  header.writeInt32LE(index, INTERFACE_INDEX);
  header.writeUInt32LE(handle, TCM_HANDLE);
  header.writeUInt32LE(parent, TCM_PARENT);
  return header;
}

function buildClsactRequest(index: number): Buffer {
  return Buffer.concat([buildTcHeader(index, CLSACT.parent, CLSACT.handle), buildStringAttribute(TCA_KIND, 'clsact')]);
}
