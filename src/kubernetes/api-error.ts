export const UNAUTHORIZED = 401;
export const FORBIDDEN = 403;
export const NOT_FOUND = 404;
export const GONE = 410;

/** The message is safe to log: it never includes a credential, or a response body that could contain one. */
export class ApiError extends Error {
  /** The HTTP status, or 0 if there was no valid response. */
  readonly status: number;
  readonly retryAfterSeconds: number | undefined;

  constructor(status: number, message: string, retryAfterSeconds?: number) {
    super(message);
    this.status = status;
    this.retryAfterSeconds = retryAfterSeconds;
  }
}

/** True if `error` has one of `statuses`. Always false with Retry-After, which is treated as an outage. */
export function hasHttpStatus(error: unknown, ...statuses: number[]): boolean {
  return error instanceof ApiError && error.retryAfterSeconds === undefined && statuses.includes(error.status);
}
