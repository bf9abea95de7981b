import { buildState } from '../../src/daemon/policy-state.ts';
import { parsePortSpecs } from '../../src/daemon/port-spec.ts';
import { LiveFilter } from '../../src/datapath/live-filter.ts';
import { readManifests } from '../../src/manifests/read.ts';
import { formatAddress } from '../../src/net/address.ts';
import { toHostPrefix } from '../../src/net/prefix.ts';
import { Frame } from '../../src/packet/frame.ts';
import { describeVerdict } from '../../src/packet/reasons.ts';
import { PolicyEvaluator } from '../../src/policy/evaluator/evaluator.ts';
import { buildBatch } from './batch.ts';
import { formatManifests } from './objects.ts';

/** The live datapath in memory. Ports are identified by device name. */
export function createMemoryBridge(objects, portSpecs, responses = { egress: 'none', ingress: 'none' }, options = {}) {
  const specs = parsePortSpecs(portSpecs);
  const names = specs.map(({ device }) => device);
  let portConfigs = specs.map((spec) => ({ spec, leases: [] }));
  const buildPolicy = (manifests, previous?) => {
    const files = {
      manifests: readManifests([{ file: 'test', text: formatManifests(manifests) }], 'default', []),
      warnings: [],
    };
    return buildState({ files, imported: [], deleted: [], portConfigs }, options, previous);
  };
  const createEvaluator = ({ compiled }) =>
    new PolicyEvaluator(compiled.tables, { auditMode: false, deniesUnknown: options.enablePolicy === 'always' });
  let log = { reasons: [], to: [], sent: [], leases: [] };
  const portsPendingRelease = [];
  const recordFrame = (port, data) => log.to.push(names[port]) && log.sent.push(Buffer.from(data));
  const output = {
    send: (port, frame) => recordFrame(port, frame.getBytes(frame.start, frame.end)),
    forward(descriptor, data) {
      const frame = new Frame(data, descriptor);
      output.send(frame.outPort, frame);
      output.report(frame);
    },
    sendBytes: recordFrame,
    canLog: options.canLog,
    report(frame) {
      log.reasons.push(describeVerdict(frame.verdict));
      options.onReport?.(frame, state.compiled);
    },
    updateLeases(port, addresses) {
      log.leases.push({ port: names[port], addresses: addresses.map(formatAddress) });
      portConfigs = portConfigs.with(port, { ...portConfigs[port], leases: addresses.map(toHostPrefix) });
      portsPendingRelease.push(port);
    },
  };
  const state = buildPolicy(objects);
  const macs = new Float64Array(64).fill(-1);
  const liveFilter = new LiveFilter(createEvaluator(state), state.revision.bindings, output, {
    macs,
    maxFlows: 4096,
    responses,
    passedEthertypes: options.passedEthertypes,
    auditMode: false,
    dns: { refusal: 'refused', minTtl: 60 },
  });

  return {
    liveFilter,
    /** Processes one frame. Returns its verdict reason and the output ports. */
    send(port, data, { virtio = Buffer.alloc(10), seconds = 0 } = {}) {
      log = { reasons: [], to: [], sent: [], leases: [] };
      liveFilter.processBatch(buildBatch([{ data, virtio, port: names.indexOf(port), seconds }]));
      return { reason: log.reasons.at(-1), ...log };
    },
    /** Processes `frames`, each `{ port, data, seconds }`, as one batch. Returns their verdict reasons. */
    sendBatch(frames) {
      log = { reasons: [], to: [], sent: [], leases: [] };
      liveFilter.processBatch(buildBatch(frames.map((frame) => ({ ...frame, port: names.indexOf(frame.port) }))));
      return log.reasons;
    },
    /** Returns the lease changes caused by expiry at `seconds`. */
    expire(seconds) {
      log = { reasons: [], to: [], sent: [], leases: [] };
      liveFilter.expire(seconds);
      return log.leases;
    },
    reload,
    /**
     * Advances the clock to `seconds` and compiles the leases, as the control thread would. Returns the frames sent.
     */
    applyLeases(seconds = 1) {
      log = { reasons: [], to: [], sent: [], leases: [] };
      liveFilter.bridge.slaac.grantPendingClaims(seconds);
      reload(objects);
      for (const port of portsPendingRelease.splice(0)) liveFilter.releaseLeases(port);
      return log;
    },
    /** Reuses the index of port `name` for a new port. */
    replacePort(name, spec) {
      const port = names.indexOf(name);
      portConfigs = portConfigs.with(port, undefined);
      reload(objects);
      portConfigs = portConfigs.with(port, { spec: parsePortSpecs([spec])[0], leases: [] });
      names[port] = portConfigs[port].spec.device;
      reload(objects);
    },
  };

  function reload(manifests) {
    const next = buildPolicy(manifests, state);
    liveFilter.removeUnusedPorts(next.revision.bindings);
    liveFilter.setPolicy(createEvaluator(next), next.revision.bindings);
  }
}
