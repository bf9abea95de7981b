// The cluster that the generated traffic runs in. Pod n belongs to app n % APP_COUNT, and each app has one Service.

export const POD_COUNT = 1200;
export const APP_COUNT = 300;
/** External domains. Each has its own /24 in 198.18.0.0/16. */
export const DOMAIN_COUNT = 200;
export const NAMESPACE = 'shop';
export const SERVICE_PORT = 80;
export const TARGET_PORT = 8080;

/** An IPv4 address as an integer. Its IPv6 counterpart is IPV6_PREFIX followed by the same 32 bits. */
export type Address = number;
export const IPV6_PREFIX = Buffer.from('20010db80000000000000000', 'hex');

export const DNS_POD_ADDRESS: Address = 0x0a020002;
export const DNS_SERVICE_ADDRESS: Address = 0x0a60000a;
/** Inside the NetworkPolicy's `ipBlock`, but in no DNS answer. */
export const UNRESOLVED_ADDRESS: Address = 0xc612ff01;

export const getPodAddress = (pod: number): Address => 0x0a010001 + pod;
export const getServiceAddress = (app: number): Address => 0x0a600101 + app;
export const getExternalAddress = (domain: number, host: number): Address => 0xc6120001 + (domain << 8) + (host % 250);

export const formatIpv4 = (address: Address): string => [24, 16, 8, 0].map((bit) => (address >>> bit) & 255).join('.');
export const formatIpv6 = (address: Address): string =>
  `2001:db8::${(address >>> 16).toString(16)}:${(address & 0xffff).toString(16)}`;

export const getAppName = (app: number): string => `app-${app}`;
export const getDomainName = (domain: number): string => `provider-${domain}.example`;

const UPSTREAM_OFFSETS = [1, 17, 59, 131, 223];

/** Lists the apps that `app` may call. */
export const listUpstreams = (app: number): number[] => UPSTREAM_OFFSETS.map((offset) => (app + offset) % APP_COUNT);

/** Lists the apps that may call `app`. */
export const listDownstreams = (app: number): number[] =>
  UPSTREAM_OFFSETS.map((offset) => (app + APP_COUNT - offset) % APP_COUNT);

/** Lists the external domains that `app` may connect to. */
export const listDomains = (app: number): number[] => [0, 67, 139].map((offset) => (app + offset) % DOMAIN_COUNT);
