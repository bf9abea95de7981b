import { SocketAddress } from 'node:net';
import { expect, test } from 'vitest';
import { formatAddress, formatCanonicalAddress } from '../../src/net/address.ts';
import { formatAddressRange, fromOrdinal, parseAddressRange, toInterval, toOrdinal } from '../../src/net/interval.ts';
import { comparePrefixes, containsPrefix, parseAddress, parseCidr } from '../../src/net/prefix.ts';

test('every pattern of zero groups formats as URL and inet_ntop do, and parses back', () => {
  for (const nonzero of [1, 0xffff])
    for (let pattern = 0; pattern < 256; pattern++) {
      const groups = Array.from({ length: 8 }, (_, index) => ((pattern >> index) & 1) * nonzero);
      const text = groups.map((group) => group.toString(16)).join(':');
      const address = { family: 6, words: [0, 2, 4, 6].map((index) => (groups[index] << 16) | groups[index + 1]) };
      expect(`[${formatCanonicalAddress(address)}]`).toBe(new URL(`http://[${text}]`).hostname);
      expect(formatAddress(address)).toBe(new SocketAddress({ address: text, family: 'ipv6' }).address);
      const isIpv4Mapped = text.startsWith('0:0:0:0:0:ffff:');
      expect(parseAddress(text)).toMatchObject(isIpv4Mapped ? { family: 4, words: address.words.with(2, 0) } : address);
    }
});

test.each([
  ['255.255.255.255', 32],
  ['ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff', 128],
])('each prefix of %s contains exactly its interval', (text, bits) => {
  for (let length = 1; length <= bits; length++) {
    const prefix = parseCidr(`${text}/${length}`);
    const { first, last } = toInterval(prefix);
    expect(last).toBe(toOrdinal(parseAddress(text)));
    const probes = [first - 1n, first, last].map(fromOrdinal);
    expect(probes.map((probe) => containsPrefix(prefix, probe))).toEqual([false, true, true]);
    expect(comparePrefixes(probes[0], prefix)).toBeLessThan(0);
    expect(formatAddressRange({ first, last })).toBe(`${probes[1].text}/${length}`);
  }
});

test.each(['0.0.0.0/0', '::/0', '10.0.0.1-10.0.0.2', '::1-8000::'])('the range %s round-trips', (text) => {
  expect(formatAddressRange(parseAddressRange(text))).toBe(text);
});
