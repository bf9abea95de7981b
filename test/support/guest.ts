import { execFileSync } from 'node:child_process';
import { copyFileSync, existsSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { basename, join } from 'node:path';
import { createTempPath } from './environment.ts';

// A QEMU guest with Debian's kernel, which .ci/run unpacks here, and a static busybox for a shell on its console.

const KERNEL_DIRECTORY = join(process.env.XDG_CACHE_HOME ?? join(homedir(), '.cache'), 'tapwall/guest');
const MODULES = [
  'virtio_ring',
  'virtio',
  'virtio_pci_legacy_dev',
  'virtio_pci_modern_dev',
  'virtio_pci',
  'failover',
  'net_failover',
  'virtio_net',
];

const INIT_SCRIPT = `#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
for module in ${MODULES.join(' ')}; do insmod /$module.ko; done
ip link set eth0 up
exec sh`;

const UDHCPC_SCRIPT = `#!/bin/sh
[ $1 = bound ] || exit 0
ip address add $ip/$mask dev eth0
ip route add default via $router
echo nameserver $dns > /etc/resolv.conf`;

export function hasKernel() {
  if (!existsSync(KERNEL_DIRECTORY) && process.env.CI) throw new Error('CI lacks a kernel for guests');
  return existsSync(KERNEL_DIRECTORY);
}

/** QEMU's boot options. The kernel and initrd are written to `directory`, if given. */
export function buildQemuOptions(directory = undefined) {
  const [root, initrd, kernel] = [
    createTempPath('root'),
    ...['initrd', 'kernel'].map((name) => (directory ? join(directory, name) : createTempPath(name))),
  ];
  for (const name of ['bin', 'proc', 'dev', 'etc']) mkdirSync(join(root, name), { recursive: true });
  const files = readdirSync(KERNEL_DIRECTORY, { recursive: true }).map((path) => join(KERNEL_DIRECTORY, path));
  for (const path of files)
    if (MODULES.includes(basename(path, '.ko')) && path.endsWith('.ko')) copyFileSync(path, join(root, basename(path)));
  writeFileSync(join(root, 'init'), INIT_SCRIPT, { mode: 0o755 });
  writeFileSync(join(root, 'on-lease'), UDHCPC_SCRIPT, { mode: 0o755 });
  execFileSync('sh', ['-ec', 'cp "$(command -v busybox)" bin; find . | busybox cpio -o -H newc > "$0"', initrd], {
    cwd: root,
    stdio: 'pipe',
  });
  copyFileSync(
    files.find((path) => basename(path).startsWith('vmlinuz')),
    kernel,
  );
  return `-kernel ${kernel} -initrd ${initrd} -append console=ttyS0`;
}
