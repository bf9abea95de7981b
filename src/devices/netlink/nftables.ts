import { constants } from 'node:os';
import { type Addon, checkErrno } from '../addon.ts';
import {
  buildAttribute,
  buildStringAttribute,
  NETLINK_NETFILTER,
  type NetlinkRequest,
  NetlinkSocket,
  REQUEST_ACK,
  REQUEST_CREATE,
} from './netlink.ts';

// tc filters are deleted with their device. nftables matches interface names, so these rules isolate a device from the
// host as soon as it is created. They persist after tapwall exits. In nft's syntax:
//
//   table inet|arp|bridge tapwall { set ports; chain ingress { iifname @ports drop }; chain egress { oifname @ports drop } }
//   table netdev tapwall { chain NAME { hook ingress device NAME; policy drop } }

export const TABLE_NAME = 'tapwall';
const SET_NAME = 'ports';

const NFPROTO_INET = 1;
const NFPROTO_ARP = 3;
export const NFPROTO_NETDEV = 5;
const NFPROTO_BRIDGE = 7;
/** Each family's first and last hook: prerouting and postrouting, or ARP's input and output. */
const FAMILIES = [
  { family: NFPROTO_INET, hooks: { ingress: 0, egress: 4 } },
  { family: NFPROTO_ARP, hooks: { ingress: 0, egress: 1 } },
  { family: NFPROTO_BRIDGE, hooks: { ingress: 0, egress: 4 } },
];
const NF_NETDEV_INGRESS = 0;
/** Before defragmentation and connection tracking. */
const PRIORITY = -1000;
const NF_DROP = 0;
const NF_ACCEPT = 1;
const NFT_REG_VERDICT = 0;
const NFT_REG_1 = 1;
const NFT_META_NAME = { ingress: 6, egress: 7 };
const IFNAMSIZ = 16;
/** For `nft list ruleset`: nft's ifname type, and the user data that gives its keys host byte order. */
const KEY_TYPE_IFNAME = 41;
const HOST_BYTE_ORDER = Buffer.of(0, 4, 1, 0, 0, 0);
/** NLM_F_CREATE without NLM_F_REPLACE, which nftables does not support. An existing object is kept. */
const REQUEST_ADD = REQUEST_CREATE & ~0x100;

// From linux/netfilter/nf_tables.h. Attribute 1 of every message is its table's name.
const MESSAGE = {
  newTable: 0xa00,
  newChain: 0xa03,
  deleteChain: 0xa05,
  newRule: 0xa06,
  deleteRule: 0xa08,
  newSet: 0xa09,
  newElement: 0xa0c,
  getElement: 0xa0d,
  deleteElement: 0xa0e,
};
const TABLE = { name: 1, flags: 2 };
const CHAIN = { name: 3, hook: 4, policy: 5 };
const HOOK = { number: 1, priority: 2, device: 3 };
const RULE = { chain: 2, expressions: 4 };
const SET = { name: 2, keyType: 4, keyLength: 5, id: 10, userData: 13 };
const ELEMENTS = { set: 2, list: 3, key: 1 };
const EXPRESSION = { name: 1, data: 2 };
const META = { register: 1, key: 2 };
const LOOKUP = { set: 1, register: 2 };
const IMMEDIATE = { register: 1, data: 2 };
const DATA = { value: 1, verdict: 2 };
const VERDICT_CODE = 1;
const LIST_ELEMENT = 1;

const ERRNO_HINTS = {
  EPERM: 'Run tapwall as root, or with CAP_NET_ADMIN',
  ENOTSUP: "iface: ports need nftables' inet, arp and bridge families in the kernel",
};

/** Drops all traffic between the host's network stack and the devices that have certain names, now or in the future. */
export class NameFilter {
  private readonly netfilter: NetlinkSocket;

  constructor(addon: Addon) {
    this.netfilter = new NetlinkSocket(addon, NETLINK_NETFILTER);
  }

  /** Creates or repairs the tables. Existing set elements are preserved. */
  installTables(): void {
    const requests = FAMILIES.flatMap(({ family, hooks }) => [
      buildTable(family),
      buildRequest(MESSAGE.newSet, REQUEST_ADD, family, [
        buildStringAttribute(SET.name, SET_NAME),
        buildInteger(SET.keyType, KEY_TYPE_IFNAME),
        buildInteger(SET.keyLength, IFNAMSIZ),
        buildInteger(SET.id, family),
        buildAttribute(SET.userData, HOST_BYTE_ORDER),
      ]),
      ...(['ingress', 'egress'] as const).flatMap((chain) => [
        buildChain(family, chain, hooks[chain], NF_ACCEPT),
        buildRequest(MESSAGE.deleteRule, REQUEST_ACK, family, [buildStringAttribute(RULE.chain, chain)]),
        buildDropRule(family, chain),
      ]),
    ]);
    checkErrno(this.netfilter.commit(requests), `create the nftables tables "${TABLE_NAME}"`, ERRNO_HINTS);
  }

  has(name: string): boolean {
    const { type, flags, body } = buildElement(MESSAGE.getElement, REQUEST_ACK, NFPROTO_INET, name);
    return typeof this.netfilter.sendRequest(type, flags, body) !== 'number';
  }

  /** Call `installTables` first. */
  add(name: string): void {
    const requests = FAMILIES.map(({ family }) => buildElement(MESSAGE.newElement, REQUEST_ADD, family, name));
    checkErrno(this.netfilter.commit(requests), `add ${name} to the nftables tables "${TABLE_NAME}"`, ERRNO_HINTS);
    // This hook also precedes VLANs, macvlans and Open vSwitch. Before Linux 6.16 it fails if the device is absent.
    const chain = buildChain(NFPROTO_NETDEV, name, NF_NETDEV_INGRESS, NF_DROP, buildStringAttribute(HOOK.device, name));
    this.netfilter.commit([buildTable(NFPROTO_NETDEV), chain]);
  }

  delete(name: string): void {
    const chain = buildRequest(MESSAGE.deleteChain, REQUEST_ACK, NFPROTO_NETDEV, [
      buildStringAttribute(CHAIN.name, name),
    ]);
    const elements = FAMILIES.map(({ family }) => buildElement(MESSAGE.deleteElement, REQUEST_ACK, family, name));
    for (const request of [chain, ...elements]) {
      const errno = this.netfilter.commit([request]);
      if (errno !== -constants.errno.ENOENT)
        checkErrno(errno, `delete ${name} from the nftables tables "${TABLE_NAME}"`, ERRNO_HINTS);
    }
  }
}

function buildRequest(type: number, flags: number, family: number, attributes: Buffer[]): NetlinkRequest {
  const nfgenmsg = Buffer.of(family, 0, 0, 0);
  return { type, flags, body: Buffer.concat([nfgenmsg, buildStringAttribute(TABLE.name, TABLE_NAME), ...attributes]) };
}

function buildInteger(type: number, value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeInt32BE(value);
  return buildAttribute(type, bytes);
}

/** Flags of 0 also reactivate a dormant table. */
function buildTable(family: number): NetlinkRequest {
  return buildRequest(MESSAGE.newTable, REQUEST_ADD, family, [buildInteger(TABLE.flags, 0)]);
}

function buildChain(family: number, name: string, hook: number, policy: number, ...device: Buffer[]): NetlinkRequest {
  return buildRequest(MESSAGE.newChain, REQUEST_ADD, family, [
    buildStringAttribute(CHAIN.name, name),
    buildAttribute(CHAIN.hook, buildInteger(HOOK.number, hook), buildInteger(HOOK.priority, PRIORITY), ...device),
    buildInteger(CHAIN.policy, policy),
  ]);
}

function buildDropRule(family: number, chain: keyof typeof NFT_META_NAME): NetlinkRequest {
  const buildExpression = (name: string, ...data: Buffer[]): Buffer =>
    buildAttribute(LIST_ELEMENT, buildStringAttribute(EXPRESSION.name, name), buildAttribute(EXPRESSION.data, ...data));
  const drop = buildAttribute(IMMEDIATE.data, buildAttribute(DATA.verdict, buildInteger(VERDICT_CODE, NF_DROP)));
  return buildRequest(MESSAGE.newRule, REQUEST_ADD, family, [
    buildStringAttribute(RULE.chain, chain),
    buildAttribute(
      RULE.expressions,
      buildExpression('meta', buildInteger(META.register, NFT_REG_1), buildInteger(META.key, NFT_META_NAME[chain])),
      buildExpression('lookup', buildStringAttribute(LOOKUP.set, SET_NAME), buildInteger(LOOKUP.register, NFT_REG_1)),
      buildExpression('immediate', buildInteger(IMMEDIATE.register, NFT_REG_VERDICT), drop),
    ),
  ]);
}

function buildElement(type: number, flags: number, family: number, name: string): NetlinkRequest {
  const key = buildAttribute(ELEMENTS.key, buildAttribute(DATA.value, Buffer.from(name.padEnd(IFNAMSIZ, '\0'))));
  return buildRequest(type, flags, family, [
    buildStringAttribute(ELEMENTS.set, SET_NAME),
    buildAttribute(ELEMENTS.list, buildAttribute(LIST_ELEMENT, key)),
  ]);
}
