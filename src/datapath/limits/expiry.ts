/** Compares 32-bit timestamps by their signed difference, which is correct across wraparound. */
export function hasExpired(expirySeconds: number, nowSeconds: number): boolean {
  return ((expirySeconds - nowSeconds) | 0) < 0;
}
