import type { IncomingMessage } from 'node:http';
import { json } from 'node:stream/consumers';
import { openControlRequest } from '../daemon/control/client.ts';
import type { FlowFilter } from '../flows/flow-filter.ts';
import { LabDirectory } from '../lab/lab-directory.ts';
import type { ControlApi } from './firewall-service.ts';
import type { ControlFlags } from './options.ts';

type Target = Pick<ControlFlags, 'socket' | 'name'>;
/** Empty for an operation without parameters. */
type Arguments<Name extends keyof ControlApi> =
  Parameters<ControlApi[Name]> extends [infer First, ...unknown[]] ? [parameters: First] : [];

/** Returns the socket that --socket or --name selects, or undefined if neither is set. */
function resolveControlSocket({ socket, name }: Target): string | undefined {
  if (name === undefined) return socket;
  if (socket !== undefined) throw new Error('--name and --socket are mutually exclusive');
  const lab = new LabDirectory(name);
  if (!lab.findProcess()) throw new Error(`the lab "${name}" is not up`);
  return lab.getControlSocket();
}

export function openRequest<Name extends keyof ControlApi>(
  target: Target,
  operation: Name,
  ...[parameters]: Arguments<Name>
): Promise<IncomingMessage> {
  return openControlRequest(resolveControlSocket(target), operation, parameters ?? {});
}

export async function sendRequest<Name extends keyof ControlApi>(...request: Parameters<typeof openRequest<Name>>) {
  return (await json(await openRequest(...request))) as Awaited<ReturnType<ControlApi[Name]>>;
}

export function buildFlowFilter({ verdict, reason, pod, namespace, address, port }: FlowFilter): FlowFilter {
  return { verdict, reason, pod, namespace, address, port };
}
