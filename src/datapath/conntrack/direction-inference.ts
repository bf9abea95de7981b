import { ACK, RST, SCTP, SCTP_HEADER_BYTES, SYN, UDP } from '../../net/protocols.ts';
import type { Frame } from '../../packet/frame.ts';
import { toPortKey } from '../../policy/compiler/tables.ts';

// Direction inference for mid-stream pickup: finds the client of a connection that predates the capture.

export const FIRST_UNPRIVILEGED = 1024;
export const FIRST_EPHEMERAL = 32768;
/** Clients that need a privileged source port allocate it from this value upward. */
const FIRST_RESERVED_FOR_CLIENTS = 512;
const SCTP_INIT = 1;

type TransportPorts = Pick<Frame, 'protocol' | 'srcPort' | 'dstPort'>;

/** Every TCP segment after the SYN has ACK or RST. One with neither is a probe, evaluated in its own direction. */
export function isMidConnection({ protocol, tcpFlags, data, transport, end }: Frame): boolean {
  if (protocol === SCTP)
    return (
      transport + SCTP_HEADER_BYTES < end &&
      data.getUint8(transport + SCTP_HEADER_BYTES) !== SCTP_INIT &&
      data.getUint32(transport + 4) !== 0
    );
  return (tcpFlags & (ACK | RST)) !== 0;
}

/** Infers the direction from the ports only. Choosing the direction that policy allows would hide denials. */
export function isLikelyReply(packet: TransportPorts & Pick<Frame, 'tcpFlags'>, serverPorts: Uint8Array): boolean {
  if (packet.tcpFlags & SYN) return true;
  const scoreDifference = compareServerPortScores(packet, serverPorts);
  return scoreDifference === 0 ? packet.srcPort < packet.dstPort : scoreDifference > 0;
}

/**
 * True if a connection's first captured datagram, evaluated as a request, may be a reply. If it was denied, equal ports
 * or a higher server port score for `srcPort` suffice. If `isAllowed`, the criteria are stricter.
 */
export function mayBeReply(packet: TransportPorts, isAllowed: boolean, serverPorts: Uint8Array): boolean {
  const { protocol, srcPort, dstPort } = packet;
  if (protocol !== UDP && protocol !== SCTP) return false;
  if (!isAllowed) return compareServerPortScores(packet, serverPorts) > 0 || srcPort === dstPort;
  if (dstPort < FIRST_UNPRIVILEGED || isKnownServerPort(protocol, dstPort, serverPorts)) return false;
  return (
    srcPort < FIRST_RESERVED_FOR_CLIENTS ||
    (dstPort >= FIRST_EPHEMERAL && compareServerPortScores(packet, serverPorts) > 1)
  );
}

/** Returns the server port score of `srcPort` minus that of `dstPort`. */
function compareServerPortScores({ protocol, srcPort, dstPort }: TransportPorts, serverPorts: Uint8Array): number {
  const getScore = (port: number): number => {
    const isKnown = isKnownServerPort(protocol, port, serverPorts);
    if (port < FIRST_UNPRIVILEGED) return isKnown ? 5 : 3;
    if (port < FIRST_EPHEMERAL) return isKnown ? 4 : 1;
    return isKnown ? 2 : 0;
  };
  return getScore(srcPort) - getScore(dstPort);
}

export function isKnownServerPort(protocol: number, port: number, serverPorts: Uint8Array): boolean {
  return serverPorts[toPortKey(protocol, port)] === 1;
}
