import { readFileSync } from 'node:fs';
import { replay } from '../../src/index.ts';
import { createTempPath, parseTsv } from './environment.ts';
import { compileObjects, createClientServerObjects } from './objects.ts';
import { buildEthernet, buildPcap, parsePcap } from './packets.ts';

export async function replayCapture(compiled, capture, options = {}) {
  const [verdicts, responsesPath] = [createTempPath('verdicts.tsv'), createTempPath('responses.pcap')];
  const result = await replay(compiled, Buffer.isBuffer(capture) ? createTempPath('in.pcap', capture) : capture, {
    verdicts,
    responses: responsesPath,
    ...options,
  });
  const rows = parseTsv(readFileSync(verdicts, 'utf8'));
  return {
    result,
    rows,
    reasons: rows.map(({ reason }) => reason),
    responsesPath,
    responseFrames: parsePcap(readFileSync(responsesPath)),
  };
}

/** Returns the verdict reason for each IP packet. */
export async function replayPackets(compiled, packets, options = {}) {
  return (await replayCapture(compiled, buildPcap(packets.map((packet) => buildEthernet(packet))), options)).reasons;
}

export const clientServerPolicy = await compileObjects(createClientServerObjects());
