// Indexes into the shared `gauges` array, which the worker updates after each batch.

export const FLOWS_IN_USE = 0;
export const BUFFERED_BYTES = 1;
export const RESPONSES_SENT = 2;
export const RESPONSES_LIMITED = 3;
export const LEARNED_ADDRESSES = 4;
/** Incremented whenever the state to be checkpointed may have changed. */
export const CHANGE_COUNT = 5;
export const GAUGE_COUNT = 6;
