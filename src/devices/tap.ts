import { createHash } from 'node:crypto';
import { hostname } from 'node:os';
import { checkErrno } from './addon.ts';
import type { HostNetwork } from './host.ts';
import { setLinkMac } from './netlink/rtnetlink.ts';

/** Creates a TAP, or opens a persistent one. The fd stays valid if the device moves to another network namespace. */
export function openTap(
  host: HostNetwork,
  name: string,
  mac = computeStableMac(host.addon.getNamespaceCookie(), name),
): number {
  const { addon, rtnetlink } = host;
  const isNew = addon.getInterfaceIndex(name) === 0;
  const privilegeHint =
    'Run tapwall as root or with CAP_NET_ADMIN and access to /dev/net/tun, ' +
    `or create the device for your user first: sudo ip tuntap add ${name} mode tap user $USER`;
  const fd = checkErrno(addon.openTap(name), `open the TAP device ${name}`, {
    EPERM: privilegeHint,
    EACCES: privilegeHint,
    ENOENT: '/dev/net/tun is missing: load the tun module, or give the container --device /dev/net/tun',
    EBUSY: `Another program holds it; if that is a virtual machine, use iface:${name}`,
    EINVAL: `A device of that name exists and is not a single-queue TAP; use iface:${name}`,
  });
  if (isNew) setLinkMac(rtnetlink, addon.getInterfaceIndex(name), mac);
  // An earlier iface: port may have left this name isolated. Its frames now all pass through this descriptor.
  if (host.nameFilter.has(name)) host.release(name);
  return fd;
}

/** Returns a locally administered MAC that is stable across restarts, so that neighbor caches stay valid. */
function computeStableMac(namespaceCookie: number, name: string): number {
  const bytes = createHash('sha256').update([hostname(), namespaceCookie, name].join()).digest();
  bytes[0] = (bytes[0]! & 0xfc) | 2;
  return bytes.readUIntBE(0, 6);
}
