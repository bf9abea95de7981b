import { Presets, SingleBar } from 'cli-progress';

/** The bar is drawn on stderr from the first `update`, and cleared by `stop`. */
export function createProgressBar(): { update(done: number, total: number): void; stop(): void } {
  let bar: SingleBar | undefined;
  return {
    update(done, total) {
      if (!bar) {
        const format = total > 0 ? '{bar} {percentage}%  {megabytes} MB  {eta_formatted} left' : '{megabytes} MB read';
        bar = new SingleBar(
          { format, clearOnComplete: true, gracefulExit: false, linewrap: null },
          Presets.shades_classic,
        );
        bar.start(total, 0, { megabytes: 0 });
      }
      bar.update(done, { megabytes: Math.round(done / 1e6) });
    },
    stop: () => bar?.stop(),
  };
}
