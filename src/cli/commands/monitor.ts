import { startLiveCapture } from '../../capture/libpcap.ts';
import { FlowAggregator } from '../../flows/flow-aggregator.ts';
import { compileFlowFilter, type FlowFilter } from '../../flows/flow-filter.ts';
import { type FlowFormat, FlowWriter } from '../../flows/flow-writer.ts';
import { computeTotals, createCounters } from '../../flows/totals.ts';
import { isDenial } from '../../packet/reasons.ts';
import { PolicyEvaluator } from '../../policy/evaluator/evaluator.ts';
import { PassiveFilter, type PassiveOptions } from '../../replay/passive-filter.ts';
import { groupConnections } from '../../replay/summary.ts';
import { scheduleExit, waitForStopSignal } from '../exit.ts';
import { compileFromFlags } from '../manifests.ts';
import type { PolicyFlags } from '../options.ts';
import { formatConnectionGroups, formatTotals } from '../summary-text.ts';
import { EXIT_SUCCESS, logToStderr } from '../terminal.ts';

type Flags = PolicyFlags &
  Pick<FlowFilter, 'verdict' | 'reason' | 'pod' | 'address' | 'port'> &
  Pick<PassiveOptions, 'decap' | 'maxFlows'>;

export async function runMonitorCommand(device: string, filter: string[], flags: Flags): Promise<number> {
  const compiled = await compileFromFlags(flags);
  const { verdict, reason, pod, address, port, decap, maxFlows } = flags;
  const writer = new FlowWriter(
    compiled,
    flags.output as FlowFormat,
    (bytes, length) => process.stdout.write(bytes.toString('utf8', 0, length)),
    compileFlowFilter({ verdict, reason, pod, address, port }, compiled.cluster.endpoints),
  );
  const auditMode = flags.policyAuditMode;
  const listeners = { sinks: [writer], counters: createCounters(), records: new FlowAggregator(compiled, isDenial) };
  const passiveFilter = new PassiveFilter(PolicyEvaluator.createWithServices(compiled, auditMode), listeners, {
    auditMode,
    decap,
    maxFlows,
  });
  const stopCapture = startLiveCapture(device, filter.join(' '), passiveFilter);
  logToStderr(`ready: evaluating the traffic on ${device} without enforcing policy; press Ctrl-C to stop`);
  await waitForStopSignal();
  stopCapture();
  passiveFilter.finish();
  for (const warning of [...passiveFilter.warnings, ...listeners.records.warnings]) logToStderr(`warning: ${warning}`);
  const dropped = groupConnections(compiled, listeners.records.aggregates, 10);
  logToStderr(
    [
      ...formatTotals(computeTotals(listeners.counters)),
      ...formatConnectionGroups('Top connections that would be dropped:', dropped),
    ].join('\n'),
  );
  scheduleExit();
  return EXIT_SUCCESS;
}
