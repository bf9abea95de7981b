import { ALLOWED, isForwarded, L7_SERVER_NAME_DENIED, L7_UNINSPECTABLE } from '../../../packet/reasons.ts';
import { evaluateDomainName } from '../../../policy/evaluator/l7-rules.ts';
import type { L7Session } from '../session.ts';
import type { Denial, StreamParser } from '../stream-parser.ts';
import { type ClientHello, type HandshakeListener, HandshakeReader, parseClientHello } from './handshake.ts';

const CLIENT_HELLO = 1;
const SERVER_HELLO = 2;
const RANDOM_OFFSET = 2;
/** The ServerHello.random of a HelloRetryRequest (RFC 8446 4.1.3): SHA-256("HelloRetryRequest"). */
const RETRY_RANDOM = Buffer.from('cf21ad74e59a6111be1d8c021e65b891c2a211167abb8c5e079e09e2c8a8339c', 'hex');
/** A second ClientHello may follow a HelloRetryRequest, but never a third. */
const MAX_HELLOS = 2;

/** Evaluates the SNI of each ClientHello, until the server sends a ServerHello. */
export class TlsStream implements StreamParser, HandshakeListener {
  denial: Denial | undefined = undefined;
  isOpaque = false;
  readonly hasPendingResponses = false;
  readonly hasPartialRequest = false;
  private isAllowed = false;
  private readonly session: L7Session;
  private readonly client = new HandshakeReader(false);
  private readonly server = new HandshakeReader(true);
  private readonly hellos: ClientHello[] = [];

  constructor(session: L7Session) {
    this.session = session;
  }

  get bufferedBytes(): number {
    return this.client.bufferedBytes + this.server.bufferedBytes;
  }

  /** The server name in each ClientHello, or undefined if any had none. */
  get serverNames(): string[] | undefined {
    const names = this.hellos.flatMap((hello) => (hello !== 'malformed' && hello.serverName) || []);
    return names.length > 0 && names.length === this.hellos.length ? names : undefined;
  }

  /** Restores a connection whose handshake is complete. */
  resume(serverNames: readonly string[]): void {
    this.hellos.push(...serverNames.map((serverName) => ({ serverName })));
    this.isAllowed = this.isOpaque = true;
  }

  /** A second ClientHello is always evaluated, because a client can send it before the HelloRetryRequest. */
  parseClientData(bytes: Buffer, start: number, end: number): number {
    const { client } = this;
    const isReading = client.read(bytes, start, end, this);
    if (isReading && (client.isMalformed || (client.nextType ?? CLIENT_HELLO) !== CLIENT_HELLO))
      this.handleClientHello('malformed');
    return this.denial ? 0 : end - start;
  }

  parseServerData(bytes: Buffer, start: number, end: number): number {
    this.server.read(bytes, start, end, this);
    return end - start;
  }

  onMessage(reader: HandshakeReader, type: number, bytes: Buffer, start: number, end: number): boolean {
    if (reader === this.server) {
      const randomEnd = start + RANDOM_OFFSET + RETRY_RANDOM.length;
      const isRetry =
        type === SERVER_HELLO &&
        randomEnd <= end &&
        RETRY_RANDOM.compare(bytes, start + RANDOM_OFFSET, randomEnd) === 0;
      this.isOpaque ||= !isRetry && this.isAllowed;
      return true;
    }
    const isExpected = type === CLIENT_HELLO && this.hellos.length < MAX_HELLOS;
    this.handleClientHello(isExpected ? parseClientHello(bytes, start, end) : 'malformed');
    // Early data and ChangeCipherSpec may come between two hellos.
    reader.skipsNonHandshake = true;
    return !this.denial && !this.isOpaque;
  }

  reevaluateVerdict(): number | undefined {
    if (!this.isAllowed) return undefined;
    let verdict = ALLOWED;
    for (const hello of this.hellos) if (isForwarded(verdict)) verdict = this.evaluateHello(hello) || verdict;
    return verdict;
  }

  private handleClientHello(hello: ClientHello): void {
    const { context } = this.session;
    this.hellos.push(hello);
    const verdict = this.evaluateHello(hello);
    if (context.countMessage(verdict))
      context.addRecord({ kind: 'tls', serverName: hello === 'malformed' ? undefined : hello.serverName, verdict });
    if (isForwarded(verdict)) this.isAllowed = true;
    else this.denial = { verdict };
    // A malformed ClientHello is forwarded only in audit mode, and the bytes after it cannot be parsed.
    this.isOpaque = hello === 'malformed' && !this.denial;
  }

  private evaluateHello(hello: ClientHello): number {
    const { policy } = this.session;
    if (hello !== 'malformed' && hello.serverName !== undefined) return policy.evaluateName(hello.serverName);
    return evaluateDomainName(
      policy.l7Rules,
      undefined,
      hello === 'malformed' ? L7_UNINSPECTABLE : L7_SERVER_NAME_DENIED,
    );
  }
}
