#!/usr/bin/env bash
# Runs the tests of live ports with the addon built under AddressSanitizer. Needs root.
set -euo pipefail
cd "$(dirname "$0")/.."
addon=prebuilds/linux-$(node -p process.arch)/tapwall.node
reports=$(mktemp -d)
trap 'rm -rf "$addon" "$reports"; npm run -s build:addon' EXIT

cc -shared -fPIC -g -fsanitize=address -DNAPI_VERSION=8 -D_GNU_SOURCE \
  -I"$(node -p 'path.join(process.execPath, "../../include/node")')" native/*.c -o "$addon"
# Leak detection is disabled, because Node itself does not free all memory before it exits.
TAPWALL_TEST_PRELOAD=$(cc -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0:log_path=$reports/asan \
  npx vitest run test/e2e/live/{tap,tap-batching,ports,host-isolation,tunnels,send-failures,vhost}.test.ts || failed=1
if cat "$reports"/asan.* 2>/dev/null; then exit 1; fi
exit "${failed:-0}"
