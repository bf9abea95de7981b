import { cpus, release } from 'node:os';
import { benchAnalysis } from './analysis.ts';
import { benchApiWatch } from './api-watch.ts';
import { benchClassify } from './classify.ts';
import { benchFlowLog } from './flow-log.ts';
import { benchInputFormats } from './input-formats.ts';
import { benchInspection } from './inspection.ts';
import { benchInterfaces, benchTap, benchTapUring } from './live.ts';
import { ROUNDS } from './measure.ts';
import { benchPorts } from './ports.ts';
import { benchReplay } from './replay.ts';
import { benchScale } from './scale.ts';
import { benchSoak } from './soak.ts';
import { benchTraffic } from './traffic/suite.ts';
import { benchVhost } from './vhost.ts';

const SECTIONS: Record<string, () => Promise<void>> = {
  traffic: benchTraffic,
  replay: benchReplay,
  hubble: benchFlowLog,
  classify: benchClassify,
  tap: benchTap,
  uring: benchTapUring,
  iface: benchInterfaces,
  vhost: benchVhost,
  ports: benchPorts,
  l7: benchInspection,
  scale: benchScale,
  width: benchInputFormats,
  workbench: benchAnalysis,
  cluster: benchApiWatch,
  soak: benchSoak,
};

// The soak test takes ten minutes, so it runs only if named on the command line.
const selectedSections =
  process.argv.length > 2 ? process.argv.slice(2) : Object.keys(SECTIONS).filter((name) => name !== 'soak');
const unknown = selectedSections.find((name) => !(name in SECTIONS));
if (unknown) throw new Error(`unknown benchmark "${unknown}"; expected one of: ${Object.keys(SECTIONS).join(', ')}`);
console.log(
  `${cpus().length} cores of ${cpus()[0]!.model}, Linux ${release()}, Node ${process.version}; medians of ${ROUNDS} rounds.`,
);
selectedSections.reduce((previous, name) => previous.then(SECTIONS[name]), Promise.resolve());
