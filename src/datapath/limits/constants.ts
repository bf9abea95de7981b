// A separate module, so that the CLI can print these values without loading the per-frame code.

/** The maximum capacity of the connection table. */
export const MAX_CONNECTIONS = 1 << 26;
export const DEFAULT_MIN_TTL_SECONDS = 60;
export const MAX_PORTS = 4096;
