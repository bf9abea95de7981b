import type { Addon } from './addon.ts';
import { buildAttribute, encodeUint32, type NetlinkSocket } from './netlink/netlink.ts';
import { type LinkState, readLink } from './netlink/rtnetlink.ts';
import {
  addClsact,
  deleteClsact,
  readFilters,
  readIngressQdisc,
  setFilter,
  type TcFilter,
  type TcHook,
} from './netlink/tc.ts';
import { PreTcHookDetector } from './pre-tc-hooks.ts';

// A packet socket only copies received frames, so the host stack would also receive and send on the device. Two tc
// filters prevent that bypass: the ingress filter drops each frame after packet sockets have received it, and the
// egress filter accepts only frames with SOCKET_MARK. The filters persist after exit, so the device stays isolated.

/** The socket mark of frames that tapwall sends. */
export const SOCKET_MARK = 0x74617077;
const FILTER = { kind: 'bpf', preference: 1, handle: 0x7461 };
const HOOKS: readonly TcHook[] = ['ingress', 'egress'];

/** Classic BPF. */
type Instruction = readonly [code: number, ifTrue: number, ifFalse: number, constant: number];
const DROP: Instruction = [6, 0, 0, 2];
const CONTINUE: Instruction = [6, 0, 0, 0xffffffff];
const LOAD_MARK: Instruction = [32, 0, 0, 0xfffff014];
const INSTRUCTION_BYTES = 8;
const PROGRAMS = {
  ingress: assembleProgram(DROP),
  egress: assembleProgram(LOAD_MARK, [21, 0, 1, SOCKET_MARK], CONTINUE, DROP),
};

/** Ignored by a filter that drops, so it is reused as a crash-safe flag that tapwall set the link up. */
const TCA_BPF_CLASSID = 3;
const TCA_BPF_OPS_LEN = 4;
const TCA_BPF_OPS = 5;
const TCA_BPF_FLAGS = 8;
const DIRECT_ACTION = 1;
/** For each classifier that a NIC can run, the option that holds IN_HARDWARE. */
const OFFLOAD_FLAGS: Readonly<Record<string, number>> = { bpf: 9, flower: 22, matchall: 3, u32: 11 };
const IN_HARDWARE = 4;

/** A device is not, or may not be, isolated from the host stack. */
export class HostIsolationError extends Error {
  constructor(device: string, cause: unknown) {
    super(
      `cannot isolate ${device} from the host network stack, so traffic could bypass the filter: ${(cause as Error).message}`,
    );
  }
}

/** Isolates devices from the host network stack with tc filters. */
export class HostIsolation {
  readonly preTcHooks: PreTcHookDetector;
  private readonly rtnetlink: NetlinkSocket;

  constructor(addon: Addon, rtnetlink: NetlinkSocket, warn: (message: string) => void) {
    this.rtnetlink = rtnetlink;
    this.preTcHooks = new PreTcHookDetector(addon, warn);
  }

  /** Throws, without modifying the device, if another hook would run before the isolation filters. */
  apply(link: LinkState): void {
    const { index } = link;
    try {
      const qdisc = readIngressQdisc(this.rtnetlink, index);
      if (qdisc && qdisc.kind !== 'clsact') throw new Error(`it has an ${qdisc.kind} qdisc; expected clsact or none`);
      if (qdisc?.block)
        throw new Error(`its tc filters are in the shared block ${qdisc.block}, which other devices may use`);
      requireNoHook(this.preTcHooks.find(link) ?? this.findPrecedingFilter(index));
      if (!qdisc) addClsact(this.rtnetlink, index);
      this.setFilters(index, !link.isUp || this.wasLinkDown(index));
    } catch (error) {
      throw new HostIsolationError(link.name, error);
    }
  }

  /** Throws unless the filters are intact and run first, or the device no longer exists. */
  verify(link: LinkState): void {
    this.checkIfLinkExists(link, () => {
      requireNoHook(this.preTcHooks.find(link) ?? this.findPrecedingFilter(link.index));
      for (const hook of HOOKS) {
        const filter = this.findFilter(link.index, hook);
        if (!filter || !hasProgram(filter, PROGRAMS[hook]))
          throw new Error(`the tc ${hook} isolation filter was removed or changed`);
      }
    });
  }

  /** The subset of `verify` whose changes cause no netlink notification. */
  verifyPrograms(link: LinkState): void {
    this.checkIfLinkExists(link, () => requireNoHook(this.preTcHooks.findProgram(link)));
  }

  isApplied(index: number): boolean {
    return this.findFilter(index, 'ingress') !== undefined;
  }

  /** True if the link was down when this process, or one that crashed, attached to it. */
  wasLinkDown(index: number): boolean {
    return this.findFilter(index, 'ingress')?.options.has(TCA_BPF_CLASSID) ?? false;
  }

  setFilters(index: number, wasLinkDown: boolean): void {
    for (const hook of HOOKS) {
      setFilter(this.rtnetlink, index, hook, FILTER, [
        buildAttribute(TCA_BPF_OPS_LEN, encodeUint32(PROGRAMS[hook].length / INSTRUCTION_BYTES).subarray(0, 2)),
        buildAttribute(TCA_BPF_OPS, PROGRAMS[hook]),
        buildAttribute(TCA_BPF_FLAGS, encodeUint32(DIRECT_ACTION)),
        ...(hook === 'ingress' && wasLinkDown ? [buildAttribute(TCA_BPF_CLASSID, encodeUint32(1))] : []),
      ]);
    }
  }

  remove(index: number): void {
    const filteredHooks = HOOKS.filter((hook) => this.findFilter(index, hook));
    for (const hook of filteredHooks) setFilter(this.rtnetlink, index, hook, FILTER);
    if (filteredHooks.length > 0 && HOOKS.every((hook) => readFilters(this.rtnetlink, index, hook).length === 0))
      deleteClsact(this.rtnetlink, index);
  }

  private checkIfLinkExists(link: LinkState, check: () => void): void {
    try {
      check();
    } catch (error) {
      if (readLink(this.rtnetlink, link.index)) throw new HostIsolationError(link.name, error);
    }
  }

  private findFilter(index: number, hook: TcHook): TcFilter | undefined {
    return readFilters(this.rtnetlink, index, hook).find(isIsolationFilter);
  }

  private findPrecedingFilter(index: number): string | undefined {
    for (const hook of HOOKS) {
      for (const filter of readFilters(this.rtnetlink, index, hook)) {
        if (filter.chain !== 0 || isIsolationFilter(filter)) continue;
        const name = `a tc ${hook} filter (${filter.kind}, preference ${filter.preference})`;
        if (filter.preference <= FILTER.preference) return name;
        if (hook === 'ingress' && getFilterFlags(filter, OFFLOAD_FLAGS[filter.kind]) & IN_HARDWARE)
          return `${name} in the NIC`;
      }
    }
    return undefined;
  }
}

function requireNoHook(hook: string | undefined): void {
  if (hook) throw new Error(`${hook} runs before the isolation filter, and could bypass it`);
}

function isIsolationFilter({ kind, chain, preference, handle }: TcFilter): boolean {
  return kind === FILTER.kind && chain === 0 && preference === FILTER.preference && handle === FILTER.handle;
}

function getFilterFlags({ options }: TcFilter, option = -1): number {
  return options.get(option)?.readUInt32LE() ?? 0;
}

function hasProgram(filter: TcFilter, program: Buffer): boolean {
  return (
    (getFilterFlags(filter, TCA_BPF_FLAGS) & DIRECT_ACTION) !== 0 && !!filter.options.get(TCA_BPF_OPS)?.equals(program)
  );
}

function assembleProgram(...instructions: Instruction[]): Buffer {
  return Buffer.concat(
    instructions.flatMap(([code, ifTrue, ifFalse, constant]) => [
      Buffer.of(code, 0, ifTrue, ifFalse),
      encodeUint32(constant),
    ]),
  );
}
