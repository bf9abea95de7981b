// Each port has these counters.
export const PORT_COUNTERS = 6;
export const RX_FRAMES = 0;
export const RX_BYTES = 1;
/** Frames that exceed the slot size, or for which the kernel could not build a virtio-net header. */
export const RX_ERRORS = 2;
export const TX_FRAMES = 3;
export const TX_BYTES = 4;
/** Frames not sent because the port was down, deleted or full, or its MTU was exceeded. */
export const TX_DROPS = 5;
