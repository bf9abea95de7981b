import { existsSync, readFileSync } from 'node:fs';
import { constants, release } from 'node:os';
import { type Addon, checkErrno } from './addon.ts';
import {
  checkNetlinkReply,
  decodeString,
  listAttributes,
  NETLINK_NETFILTER,
  NetlinkSocket,
  parseAttributes,
  REQUEST_DUMP,
} from './netlink/netlink.ts';
import { NFPROTO_NETDEV } from './netlink/nftables.ts';
import type { LinkState } from './netlink/rtnetlink.ts';

// The ingress order is netkit, XDP, packet sockets, tcx, tc, nftables. The egress order is nftables, tcx, tc. A hook
// that precedes tc can accept a frame, redirect it or set SOCKET_MARK on it.

const TCX = { 'tcx ingress': 46, 'tcx egress': 47 };
const NETKIT = { 'netkit primary': 54, 'netkit peer': 55 };

const NFT_MSG_GETCHAIN = 0xa04;
const NFGENMSG = 4;
const NFTA_CHAIN_NAME = 3;
const NFTA_CHAIN_HOOK = 4;
const NFTA_HOOK_HOOKNUM = 1;
const NFTA_HOOK_DEV = 3;
const NFTA_HOOK_DEVS = 4;
const NFTA_DEVICE_PREFIX = 2;
const NF_NETDEV_EGRESS = 1;

const { EINVAL, ENOSYS, EPERM } = constants.errno;

interface Chain {
  readonly name: string;
  readonly hook: Map<number, Buffer>;
}

/** Finds programs on a device that run before its tc filters. */
export class PreTcHookDetector {
  private readonly addon: Addon;
  private readonly warn: (message: string) => void;
  private hasWarned = false;
  private readonly netfilter: NetlinkSocket;
  private egressChains: Chain[] | undefined;

  constructor(addon: Addon, warn: (message: string) => void) {
    this.addon = addon;
    this.warn = warn;
    this.netfilter = new NetlinkSocket(addon, NETLINK_NETFILTER);
  }

  /** Returns a description of the first such hook. Throws if the kernel cannot be queried. */
  find(link: LinkState): string | undefined {
    const chain = this.findEgressChain(link.name);
    return this.findProgram(link) ?? (chain && `the nftables netdev egress chain ${JSON.stringify(chain)}`);
  }

  /** Like `find`, but only for BPF programs, whose attachment causes no netlink notification. */
  findProgram({ index, kind, xdpMode }: LinkState): string | undefined {
    if (xdpMode) return `an XDP program (${xdpMode})`;
    for (const [hook, attachType] of Object.entries(kind === 'netkit' ? { ...TCX, ...NETKIT } : TCX))
      if (this.hasProgram(index, hook, attachType)) return `a ${hook} program`;
    return undefined;
  }

  /** Call when the nftables ruleset has changed. */
  invalidateChains(): void {
    this.egressChains = undefined;
  }

  private hasProgram(index: number, hook: string, attachType: number): boolean {
    const count = this.addon.countPrograms(index, attachType);
    // The kernel lacks this hook. A pre-tcx kernel may return EPERM before it validates the attach type.
    if (count === -EINVAL || count === -ENOSYS || (count === -EPERM && isOlderThanTcx())) return false;
    // Both querying and loading such programs require capabilities in the initial user namespace.
    if (count === -EPERM && (this.hasWarned || isInUserNamespace())) {
      if (!this.hasWarned)
        this.warn(
          'tcx and netkit programs cannot be queried from a user namespace; the host must attach none to iface: ports',
        );
      this.hasWarned = true;
      return false;
    }
    const hints = {
      EPERM: 'tapwall needs CAP_NET_ADMIN and the bpf system call, which a container may get only with CAP_BPF',
      EACCES: 'Of a netkit pair, attach the primary device',
    };
    return checkErrno(count, `query ${hook} programs`, hints) > 0;
  }

  private findEgressChain(device: string): string | undefined {
    this.egressChains ??= this.listEgressChains();
    return this.egressChains.find(({ hook }) => {
      const isListed = listAttributes(hook.get(NFTA_HOOK_DEVS)).some(([type, name]) =>
        type === NFTA_DEVICE_PREFIX ? device.startsWith(decodeString(name)) : device === decodeString(name),
      );
      return isListed || decodeString(hook.get(NFTA_HOOK_DEV)) === device;
    })?.name;
  }

  private listEgressChains(): Chain[] {
    const chains = this.netfilter.sendRequest(NFT_MSG_GETCHAIN, REQUEST_DUMP, Buffer.of(NFPROTO_NETDEV, 0, 0, 0));
    return checkNetlinkReply(chains, 'list nftables chains')
      .map((chain) => parseAttributes(chain.subarray(NFGENMSG)))
      .map((chain) => ({
        name: decodeString(chain.get(NFTA_CHAIN_NAME)),
        hook: parseAttributes(chain.get(NFTA_CHAIN_HOOK)),
      }))
      .filter(({ hook }) => hook.get(NFTA_HOOK_HOOKNUM)?.readUInt32BE() === NF_NETDEV_EGRESS);
  }
}

function isOlderThanTcx(): boolean {
  return release().localeCompare('6.6', 'en', { numeric: true }) < 0;
}

function isInUserNamespace(): boolean {
  const uidMapPath = '/proc/self/uid_map';
  return existsSync(uidMapPath) && !/^\s*0\s+0\s+4294967295\s*$/.test(readFileSync(uidMapPath, 'utf8'));
}
