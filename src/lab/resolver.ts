import { once } from 'node:events';
import { isIPv6 } from 'node:net';
import dnsPacket, { type Answer, type Packet } from 'dns-packet';
import { getResponseCode } from '../datapath/l7/dns/message.ts';
import { createStreamServer, createUdpServer, queryOverStream } from './dns-transport.ts';
import { isInCluster } from './zone.ts';

const TTL_SECONDS = 30;
const SERVFAIL = 2;
const NXDOMAIN = 3;
const MAX_CNAME_HOPS = 8;
const NO_EDNS_UDP_BYTES = 512;
const MAX_UDP_BYTES = 1232;
const UPSTREAM_TIMEOUT_MILLISECONDS = 10_000;

interface LookupResult {
  readonly rcode: number;
  readonly answers: readonly Answer[];
}

/** The lab's DNS server. It runs in the kube-dns pod, so that lookups cross the firewall as they would in a cluster. */
export class LabResolver {
  private records = new Map<string, Answer[]>();
  private readonly upstream: string | undefined;

  /** `upstream` is the socket of the relay to the host's resolver. Without it, names outside the zone get NXDOMAIN. */
  constructor(upstream: string | undefined) {
    this.upstream = upstream;
  }

  loadZone(zone: readonly Answer[]): void {
    this.records = Map.groupBy(zone, ({ name }) => name);
    // An empty non-terminal must not get NXDOMAIN (RFC 8020).
    for (const { name } of zone.filter((record) => isInCluster(record.name)))
      for (let parent = name; isInCluster(parent); parent = parent.slice(parent.indexOf('.') + 1))
        this.records.getOrInsert(parent, []);
  }

  async listen(address: string): Promise<void> {
    const socket = createUdpServer(isIPv6(address) ? 'udp6' : 'udp4', (query) => this.handleQuery(query, true));
    const server = createStreamServer((query) => this.handleQuery(query, false));
    await Promise.all([once(socket.bind(53, address), 'listening'), once(server.listen(53, address), 'listening')]);
  }

  private async handleQuery(message: Buffer, isUdp: boolean): Promise<Buffer | undefined> {
    try {
      const { id, type, questions = [], additionals = [] } = dnsPacket.decode(message);
      if (type !== 'query' || questions.length !== 1) return undefined;
      const { rcode, answers } = await this.resolve(questions[0]!.name, questions[0]!.type, 0);
      const flags = dnsPacket.RECURSION_DESIRED | dnsPacket.RECURSION_AVAILABLE | rcode;
      const response: Packet = { id, type: 'response', flags, questions, answers: [...answers] };
      const ednsBytes = additionals.find((record) => record.type === 'OPT')?.udpPayloadSize ?? 0;
      const isWithinLimit =
        !isUdp || dnsPacket.encodingLength(response) <= Math.min(MAX_UDP_BYTES, Math.max(NO_EDNS_UDP_BYTES, ednsBytes));
      return dnsPacket.encode(
        isWithinLimit ? response : { ...response, flags: flags | dnsPacket.TRUNCATED_RESPONSE, answers: [] },
      );
    } catch {
      // Drop a malformed query.
      return undefined;
    }
  }

  private async resolve(name: string, type: dnsPacket.RecordType, hopCount: number): Promise<LookupResult> {
    const records = this.records.get(name.toLowerCase());
    if (!records)
      return this.upstream && !isInCluster(name.toLowerCase())
        ? this.forwardQuery(name, type)
        : { rcode: NXDOMAIN, answers: [] };
    const answers = records
      .filter((record) => record.type === type || record.type === 'CNAME')
      .map((record) => ({ ...record, name, ttl: TTL_SECONDS }));
    const [first] = answers;
    if (first?.type !== 'CNAME' || type === 'CNAME') return { rcode: 0, answers };
    if (hopCount === MAX_CNAME_HOPS) return { rcode: SERVFAIL, answers: [] };
    const target = await this.resolve(first.data, type, hopCount + 1);
    return { rcode: target.rcode, answers: [first, ...target.answers] };
  }

  /** Forwards only `name` and `type`, so that no other field of the query can exfiltrate data. */
  private async forwardQuery(name: string, type: dnsPacket.RecordType): Promise<LookupResult> {
    const [id] = crypto.getRandomValues(new Uint16Array(1));
    const query = dnsPacket.encode({
      id,
      type: 'query',
      flags: dnsPacket.RECURSION_DESIRED,
      questions: [{ name, type }],
    });
    try {
      const response = await queryOverStream({ path: this.upstream! }, query, UPSTREAM_TIMEOUT_MILLISECONDS);
      return { rcode: getResponseCode(response), answers: dnsPacket.decode(response).answers ?? [] };
    } catch {
      return { rcode: SERVFAIL, answers: [] };
    }
  }
}
