import { NO_MAC } from '../../datapath/bridge/port-bindings.ts';
import * as Port from '../../devices/port-counters.ts';
import { getNumericIdentity } from '../../flows/flow.ts';
import { computeTotals } from '../../flows/totals.ts';
import { containsPrefix } from '../../net/prefix.ts';
import { formatMac } from '../../packet/ethernet.ts';
import type { CompiledPolicy } from '../../policy/compiler/compile.ts';
import { lookUpAddress } from '../../policy/compiler/ipcache.ts';
import { countTableBytes, EGRESS, INGRESS } from '../../policy/compiler/tables.ts';
import { listSubjectClauses } from '../../policy/evaluator/trace.ts';
import type { Endpoint } from '../../policy/inventory/endpoints.ts';
import type { ControlPlane } from '../control-plane.ts';
import { formatPortName } from '../port-spec.ts';
import * as Gauge from '../worker/gauges.ts';

/** `isolated` is default deny; `filtered` is deny rules without it; `audit` would be one of those if enforced. */
type Enforcement = 'isolated' | 'filtered' | 'audit' | 'open';

// These objects are printed by `status -o json` and `port list -o json`, so their keys are public.
export type PortStatus = ReturnType<typeof getPortStatus>;
export type HealthStatus = ReturnType<typeof getHealthStatus>;
export type FirewallStatus = ReturnType<typeof getFirewallStatus>;

export function getPortStatus({ policyStore: { state }, forwarder, portManager }: ControlPlane, port: number) {
  const { macs, portCounters } = forwarder.shared;
  const { spec } = state.inputs.portConfigs[port]!;
  const endpoint = state.assignment.endpoints[port];
  const deviceState = portManager.getDeviceState(port);
  const isUnbound = state.revision.bindings[port]!.role === 'unbound';
  const readCounter = (index: number): number => portCounters[port * Port.PORT_COUNTERS + index]!;
  return {
    name: formatPortName(spec),
    state: deviceState === 'attached' && isUnbound ? ('endpoint gone' as const) : deviceState,
    endpoint: endpoint?.name ?? spec.endpoint,
    nodes: spec.nodes,
    mac: macs[port] === NO_MAC ? undefined : formatMac(macs[port]!),
    addresses: endpoint ? formatOwnedAddresses(endpoint) : [],
    rxFrames: readCounter(Port.RX_FRAMES),
    rxBytes: readCounter(Port.RX_BYTES),
    rxErrors: readCounter(Port.RX_ERRORS),
    txFrames: readCounter(Port.TX_FRAMES),
    txBytes: readCounter(Port.TX_BYTES),
    txDrops: readCounter(Port.TX_DROPS),
  };
}

export function listPortStatuses(controlPlane: ControlPlane): PortStatus[] {
  return controlPlane.policyStore.state.inputs.portConfigs.flatMap((config, port) =>
    config ? getPortStatus(controlPlane, port) : [],
  );
}

function formatOwnedAddresses({ addresses, subnets = [] }: Endpoint): string[] {
  const hostAddresses = addresses.filter((address) => !subnets.some((subnet) => containsPrefix(subnet, address)));
  return [...hostAddresses, ...subnets].map(({ text }) => text);
}

/** The part of the status whose cost does not grow with the cluster. */
export function getHealthStatus(controlPlane: ControlPlane) {
  const { policyStore, forwarder, events, reloads } = controlPlane;
  const { state, sources } = policyStore;
  const { verdicts, gauges } = forwarder.shared;
  return {
    revision: state.revision.number,
    enforcedSince: state.time.toISOString(),
    reloads,
    cluster: sources.informer?.getStatus(),
    logs: events.listLogStatuses(),
    ports: listPortStatuses(controlPlane),
    counters: {
      ...computeTotals(verdicts),
      responses: gauges[Gauge.RESPONSES_SENT]!,
      responsesRateLimited: gauges[Gauge.RESPONSES_LIMITED]!,
      eventsLost: events.lostCount,
    },
    tables: {
      flows: gauges[Gauge.FLOWS_IN_USE]!,
      maxFlows: controlPlane.options.maxFlows,
      heldBytes: gauges[Gauge.BUFFERED_BYTES]!,
      learnedAddresses: gauges[Gauge.LEARNED_ADDRESSES]!,
      identities: state.compiled.identityCount,
      policyBytes: countTableBytes(state.compiled.tables),
    },
  };
}

export function getFirewallStatus(controlPlane: ControlPlane) {
  const { compiled, statuses } = controlPlane.policyStore.state;
  const { auditMode } = controlPlane.options;
  const endpoints = compiled.cluster.endpoints.map((endpoint) => {
    const ipcacheIndex = lookUpAddress(compiled.tables, endpoint.addresses[0]!);
    return {
      name: endpoint.name,
      identity: getNumericIdentity(compiled, ipcacheIndex),
      addresses: formatOwnedAddresses(endpoint),
      ingress: computeEnforcement(compiled, ipcacheIndex, INGRESS, auditMode),
      egress: computeEnforcement(compiled, ipcacheIndex, EGRESS, auditMode),
    };
  });
  return { ...getHealthStatus(controlPlane), endpoints, policies: statuses, notes: compiled.cluster.omissions };
}

function computeEnforcement(
  { tables, orderedRules }: CompiledPolicy,
  ipcacheIndex: number,
  direction: number,
  auditMode: boolean,
): Enforcement {
  const restricting = listSubjectClauses(tables, ipcacheIndex, direction)
    .map(({ ruleIndex }) => orderedRules[ruleIndex]!)
    .filter(({ rule }) => rule.action === 'isolate' || rule.action === 'deny' || rule.l7 || rule.unenforceable);
  const enforced = auditMode ? [] : restricting.filter(({ policy }) => !policy.audited);
  if (enforced.length === 0) return restricting.length > 0 ? 'audit' : 'open';
  return enforced.some(({ rule }) => rule.action === 'isolate') ? 'isolated' : 'filtered';
}
