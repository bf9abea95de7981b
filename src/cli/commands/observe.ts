import type { FlowFilter } from '../../flows/flow-filter.ts';
import { buildFlowFilter, openRequest } from '../control.ts';
import { scheduleExit } from '../exit.ts';
import type { ControlFlags } from '../options.ts';
import { EXIT_SUCCESS, logToStderr } from '../terminal.ts';

export async function runObserveCommand(
  flags: ControlFlags & FlowFilter & { last?: number; follow?: boolean },
): Promise<number> {
  const { output, last, follow: follows = last === undefined } = flags;
  const flows = await openRequest(flags, 'observe', {
    format: output,
    filter: buildFlowFilter(flags),
    last,
    follows,
  });
  const isStreamClosed = await new Promise<boolean>((resolve) => {
    process.on('SIGINT', () => resolve(false));
    if (follows) logToStderr('observing; press Ctrl-C to stop');
    flows
      .on('close', () => resolve(true))
      .on('error', () => {})
      .pipe(process.stdout);
  });
  if (!isStreamClosed) {
    flows.destroy();
    scheduleExit();
  } else if (follows) logToStderr('the firewall has stopped');
  return EXIT_SUCCESS;
}
