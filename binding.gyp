{
  "targets": [
    {
      "target_name": "tapwall",
      "sources": [
        "native/addon.c",
        "native/devices.c",
        "native/batch.c",
        "native/io-uring.c",
        "native/memory.c",
        "native/vhost.c",
        "native/guest-memory.c",
        "native/watchdog.c"
      ],
      "libraries": ["-lrt"],
      "defines": ["NAPI_VERSION=8", "_GNU_SOURCE"],
      "cflags": ["-std=c11", "-Wall", "-Wextra", "-fvisibility=hidden"]
    }
  ]
}
