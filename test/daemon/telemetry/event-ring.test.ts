import { expect, test } from 'vitest';
import { EventRing } from '../../../src/daemon/telemetry/event-ring.ts';

test('EventRing delivers variable-length records intact and in order, and counts those lost to overflow', () => {
  const memory = EventRing.allocate(256);
  const [writer, reader] = [new EventRing(memory), new EventRing(memory)];
  const [written, read] = [[], []];
  for (let i = 0; i < 2000; i++) {
    const text = String(i).repeat(i % 17);
    const offset = writer.reserve(text.length);
    if (offset >= 0) written.push(text) && writer.bytes.write(text, offset) >= 0 && writer.commit();
    if (i % 7 === 0) reader.drain(5, (record) => read.push(record.toString()));
  }
  reader.drain(2000, (record) => read.push(record.toString()));
  expect(read).toEqual(written);
  expect([written.length > 1000, reader.takeLostCount()]).toEqual([true, 2000 - written.length]);
});

test('a flood of drops on one port leaves event ring capacity for other ports', () => {
  const ring = new EventRing(EventRing.allocate(1 << 16), { portCount: 2 });
  const writeEvent = (port) => ring.reserve(100, port) >= 0 && !ring.commit();
  for (let round = 0; round < 3; round++) {
    expect([Array.from({ length: 1000 }, () => writeEvent(0)).at(-1), writeEvent(1)]).toEqual([false, true]);
    ring.drain(Number.POSITIVE_INFINITY, () => {});
    expect(writeEvent(0)).toBe(true);
  }
});
