// The results of L7 inspection of a frame, for the flow log. Every string is untrusted network input.

interface DnsL7Record {
  readonly kind: 'dns';
  readonly query: string;
  readonly type: string;
  /** Set for a DNS response. */
  readonly answer?: {
    readonly rcode: number;
    readonly addresses: readonly string[];
    readonly aliases: readonly string[];
    readonly ttl: number;
  };
}

export interface HttpL7Record {
  readonly kind: 'http';
  readonly method: string;
  readonly host: string;
  readonly target: string;
  readonly version: string;
  /** True if the server's ingress policy inspected or denied the request. */
  readonly isIngress: boolean;
}

interface TlsL7Record {
  readonly kind: 'tls';
  readonly serverName?: string;
}

export type L7Record = DnsL7Record | HttpL7Record | TlsL7Record;

export interface L7Metadata {
  /** The cached FQDNs of the connection's destination. */
  readonly names: readonly string[];
  /** For a multicast that no port received, the ipcache index of one receiver whose policy denied it. */
  readonly deniedIpcacheIndex?: number;
  /** Each record has a separate verdict, because one segment can carry several requests. */
  readonly records: (L7Record & {
    readonly verdict: number;
    /** True for the first record of its connection. */
    readonly isFirst?: boolean;
  })[];
}
