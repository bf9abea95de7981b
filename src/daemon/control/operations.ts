import type { ServerResponse } from 'node:http';
import { compileFlowFilter, type FlowFilter } from '../../flows/flow-filter.ts';
import { formatFlow } from '../../flows/flow-writer.ts';
import type { SourceFile } from '../../manifests/sources/sources.ts';
import type { ControlPlane } from '../control-plane.ts';
import { formatPortName } from '../port-spec.ts';
import { deletePolicies, importPolicies, listPolicies, type PolicyQuery } from './policy-admin.ts';
import { type ListQuery, listConnections, listNames } from './queries.ts';
import { getFirewallStatus, getPortStatus, listPortStatuses } from './status.ts';

interface ObserveParameters {
  readonly format: string;
  readonly filter: FlowFilter;
  readonly last?: number;
  readonly follows?: boolean;
}

/** Returns the control API's handlers by operation name. Clients derive their parameter and result types from it. */
export function createOperations(controlPlane: ControlPlane) {
  const { policyStore, options } = controlPlane;
  return {
    status: () => getFirewallStatus(controlPlane),
    observe: (parameters: ObserveParameters, response: ServerResponse) =>
      streamFlows(controlPlane, parameters, response),
    connections: (query: ListQuery) => listConnections(controlPlane, query),
    names: (query: ListQuery) => listNames(controlPlane, query),
    'port/list': () => listPortStatuses(controlPlane),
    'port/add': async ({ port }: { port: string }) => getPortStatus(controlPlane, await controlPlane.addPort(port)),
    'port/delete': async ({ port, path }: { port: string; path: string }) =>
      formatPortName(await controlPlane.deletePort(port, path)),
    'policy/list': (query: PolicyQuery) => listPolicies(controlPlane, query),
    'policy/delete': (query: PolicyQuery) => deletePolicies(controlPlane, query),
    'policy/import': ({ sources, namespace }: { sources: readonly SourceFile[]; namespace?: string }) =>
      importPolicies(policyStore, { sources, namespace: namespace ?? options.namespace ?? 'default' }),
    'policy/reload': async () => (await controlPlane.reload()).revision.number,
  };
}

async function streamFlows(
  { policyStore, events }: ControlPlane,
  { format: output, filter, last = 0, follows = true }: ObserveParameters,
  response: ServerResponse,
): Promise<void> {
  const format = output === 'json' ? 'json' : 'text';
  const matchesFilter = compileFlowFilter(filter, policyStore.state.compiled.cluster.endpoints);
  const history = (last > 0 ? events.listRecentFlows(last, matchesFilter) : []).map((flow) => formatFlow(format, flow));
  if (!follows) return void response.end(history.join(''));
  if (history.length > 0) response.write(history.join(''));
  await events.sendFlows(response, format, matchesFilter);
  response.flushHeaders();
}
