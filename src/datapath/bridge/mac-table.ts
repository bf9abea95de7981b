import { generateSeed, mixHash } from '../../packet/flow-key.ts';

export const UNKNOWN_PORT = -1;
const WAYS = 4;

/** A set-associative map from MAC to port. A full set evicts one entry, whose traffic is then flooded. */
export class MacTable {
  private readonly macs: Float64Array;
  private readonly ports: Int32Array;
  private readonly seed = generateSeed();
  private evictionCounter = 0;

  constructor(minimumSlots = 1 << 14) {
    this.macs = new Float64Array(2 ** Math.ceil(Math.log2(minimumSlots))).fill(-1);
    this.ports = new Int32Array(this.macs.length);
  }

  findPort(mac: number): number {
    const slot = this.findSlot(mac);
    return slot < 0 ? UNKNOWN_PORT : this.ports[slot]!;
  }

  learn(mac: number, port: number): void {
    let slot = this.findSlot(mac);
    if (slot < 0) {
      const firstSlot = this.computeFirstSlot(mac);
      const freeWay = this.macs.subarray(firstSlot, firstSlot + WAYS).indexOf(-1);
      slot = firstSlot + (freeWay >= 0 ? freeWay : this.evictionCounter++ & (WAYS - 1));
      this.macs[slot] = mac;
    }
    this.ports[slot] = port;
  }

  removePort(port: number): void {
    for (let slot = 0; slot < this.macs.length; slot++) if (this.ports[slot] === port) this.macs[slot] = -1;
  }

  private computeFirstSlot(mac: number): number {
    return mixHash(mixHash(this.seed + (mac | 0)) + ((mac / 2 ** 32) | 0)) & (this.macs.length - WAYS);
  }

  private findSlot(mac: number): number {
    const firstSlot = this.computeFirstSlot(mac);
    for (let slot = firstSlot; slot < firstSlot + WAYS; slot++) if (this.macs[slot] === mac) return slot;
    return -1;
  }
}
