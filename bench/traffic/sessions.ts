import { createRandom } from '../cluster.ts';
import { ACK, CLIENT, type Connection, FIN, type Frame, PSH, SERVER, type Side, SYN, TCP, UDP } from './frames.ts';
import { POLICY_SETS, type PolicySet } from './manifests.ts';
import {
  buildApplicationData,
  buildClientHello,
  buildDnsQuery,
  buildDnsResponse,
  buildHttpRequest,
  buildHttpResponse,
  DNS_TYPE,
  type DnsAnswer,
  HTTP2_SETTINGS_ACK,
  type HttpEncoding,
  SERVER_HELLO,
} from './payloads.ts';
import {
  type Address,
  APP_COUNT,
  DNS_SERVICE_ADDRESS,
  getAppName,
  getDomainName,
  getExternalAddress,
  getPodAddress,
  getServiceAddress,
  listDomains,
  listUpstreams,
  NAMESPACE,
  POD_COUNT,
  SERVICE_PORT,
  UNRESOLVED_ADDRESS,
} from './topology.ts';

export interface SessionOptions {
  /** No two sessions look up the same name. */
  readonly hasUniqueNames?: boolean;
  readonly httpEncoding?: HttpEncoding;
}

const SEARCH_DOMAINS = [`${NAMESPACE}.svc.cluster.local`, 'svc.cluster.local', 'cluster.local'];
const HOSTS_PER_DOMAIN = 4;
const FIRST_EPHEMERAL_PORT = 32768;
const EPHEMERAL_PORT_COUNT = 28000;
const SYN_ATTEMPT_COUNT = 3;

const buildSegment = (connection: Connection, sender: Side, tcpFlags: number, payload = ''): Frame => ({
  connection,
  sender,
  payload,
  tcpFlags,
});

const buildHandshake = (connection: Connection): Frame[] => [
  buildSegment(connection, CLIENT, SYN),
  buildSegment(connection, SERVER, SYN | ACK),
  buildSegment(connection, CLIENT, ACK),
];

const buildExchange = (connection: Connection, request: string, response: string, finalPayload = ''): Frame[] => [
  buildSegment(connection, CLIENT, PSH | ACK, request),
  buildSegment(connection, SERVER, ACK),
  buildSegment(connection, SERVER, PSH | ACK, response),
  buildSegment(connection, CLIENT, ACK, finalPayload),
];

const buildTeardown = (connection: Connection): Frame[] => [
  buildSegment(connection, CLIENT, FIN | ACK),
  buildSegment(connection, SERVER, FIN | ACK),
  buildSegment(connection, CLIENT, ACK),
];

const buildDeniedSyns = (connection: Connection, droppedBy: readonly PolicySet[]): Frame[] =>
  Array.from({ length: SYN_ATTEMPT_COUNT }, () => ({ ...buildSegment(connection, CLIENT, SYN), droppedBy }));

/** The connection ends at `request`, so that the drop count does not depend on how a denied connection is closed. */
const buildDeniedRequest = (connection: Connection, request: string): Frame[] => [
  ...buildHandshake(connection),
  { ...buildSegment(connection, CLIENT, PSH | ACK, request), droppedBy: ['l7'] },
];

/** A session is the frames of one connection from a pod, after those of its DNS lookups. */
export class SessionGenerator {
  private readonly nextRandom = createRandom(3);
  private readonly connectionCounts = new Uint32Array(POD_COUNT);
  private readonly hasUniqueNames: boolean;
  private readonly httpEncoding: HttpEncoding;
  private sessionCount = 0;

  constructor({ hasUniqueNames = false, httpEncoding = 'content-length' }: SessionOptions) {
    this.hasUniqueNames = hasUniqueNames;
    this.httpEncoding = httpEncoding;
  }

  generateSession(): Frame[] {
    this.sessionCount++;
    const pod = this.nextRandom(POD_COUNT);
    const percentile = this.nextRandom(100);
    if (percentile < 82) return this.generateHttpSession(pod);
    if (percentile < 96) return this.generateTlsSession(pod);
    if (percentile < 99)
      return buildDeniedSyns(this.openConnection(pod, TCP, getPodAddress((pod + 7) % POD_COUNT), 5432), POLICY_SETS);
    return buildDeniedSyns(this.openConnection(pod, TCP, UNRESOLVED_ADDRESS, 443), ['fqdn', 'l7']);
  }

  private pickRandom(values: number[]): number {
    return values[this.nextRandom(values.length)]!;
  }

  private openConnection(pod: number, protocol: number, address: Address, port: number): Connection {
    const sourcePort = FIRST_EPHEMERAL_PORT + ((pod * 101 + this.connectionCounts[pod]!++) % EPHEMERAL_PORT_COUNT);
    return {
      protocol,
      addresses: [getPodAddress(pod), address],
      ports: [sourcePort, port],
      nextSequences: [this.nextRandom(2 ** 32), this.nextRandom(2 ** 32)],
    };
  }

  /** Sends the A and AAAA queries from one socket, as glibc does. */
  private generateLookup(pod: number, name: string, answer?: DnsAnswer): Frame[] {
    const connection = this.openConnection(pod, UDP, DNS_SERVICE_ADDRESS, 53);
    const firstId = this.nextRandom(0xffff);
    const questions = [DNS_TYPE.A, DNS_TYPE.AAAA].map((type, index) => ({ id: firstId + index, name, type }));
    return [
      ...questions.map((question) => ({ connection, sender: CLIENT, payload: buildDnsQuery(question) })),
      ...questions.map((question) => ({ connection, sender: SERVER, payload: buildDnsResponse(question, answer) })),
    ];
  }

  private generateHttpSession(pod: number): Frame[] {
    const { nextRandom, httpEncoding } = this;
    const app = this.pickRandom(listUpstreams(pod % APP_COUNT));
    const address = getServiceAddress(app);
    const host = (this.hasUniqueNames ? `n${this.sessionCount}.` : '') + getAppName(app);
    // The other connections use a cached address.
    const lookup = nextRandom(3) === 0 ? this.generateLookup(pod, `${host}.${SEARCH_DOMAINS[0]}`, { address }) : [];
    const connection = this.openConnection(pod, TCP, address, SERVICE_PORT);
    // A denied HTTP/2 request ends its stream, not its connection.
    if (httpEncoding !== 'http2' && nextRandom(200) === 0) {
      const request = buildHttpRequest({ method: 'GET', host, path: '/admin', body: '' }, httpEncoding);
      return [...lookup, ...buildDeniedRequest(connection, request)];
    }
    const request =
      nextRandom(4) === 0
        ? { method: 'POST', host, path: '/orders', body: 'q'.repeat(100 + nextRandom(400)) }
        : { method: 'GET', host, path: `/api/v1/items/${nextRandom(1e6)}`, body: '' };
    return [
      ...lookup,
      ...buildHandshake(connection),
      ...buildExchange(
        connection,
        buildHttpRequest(request, httpEncoding),
        buildHttpResponse('r'.repeat(100 + nextRandom(1000)), httpEncoding),
        httpEncoding === 'http2' ? HTTP2_SETTINGS_ACK : '',
      ),
      ...buildTeardown(connection),
    ];
  }

  private generateTlsSession(pod: number): Frame[] {
    const { nextRandom } = this;
    const domain = this.pickRandom(listDomains(pod % APP_COUNT));
    const host = this.hasUniqueNames ? this.sessionCount : nextRandom(HOSTS_PER_DOMAIN);
    const name = `api-${host}.${getDomainName(domain)}`;
    const address = getExternalAddress(domain, host);
    // With ndots:5, the resolver tries every search domain before the absolute name.
    const lookups = [
      ...SEARCH_DOMAINS.flatMap((suffix) => this.generateLookup(pod, `${name}.${suffix}`)),
      ...this.generateLookup(pod, name, { address, canonicalName: `edge-${domain}-${host}.cdn.example` }),
    ];
    const connection = this.openConnection(pod, TCP, address, 443);
    if (nextRandom(200) === 0)
      return [...lookups, ...buildDeniedRequest(connection, buildClientHello('other.example'))];
    return [
      ...lookups,
      ...buildHandshake(connection),
      ...buildExchange(connection, buildClientHello(name), SERVER_HELLO + buildApplicationData(1200)),
      ...buildExchange(connection, buildApplicationData(300), buildApplicationData(200 + nextRandom(1000))),
      ...buildTeardown(connection),
    ];
  }
}
