// The caps on the source's load and the partner's bandwidth. A run fails if it is faster than its cap allows.
import type { Case } from '../case.ts';
import { type ExportSpec, exportCase } from '../export-case.ts';

const SECONDS = 10;
/** As JSON Lines. */
const RECORD_BYTES = 278;

function capped(name: string, cap: (records: number) => Partial<ExportSpec>): Case {
  const plain = exportCase(name, { seconds: SECONDS * 1.25 }, async ({ records }) => ({
    source: 'postgres',
    ...cap(records),
  }));
  return {
    ...plain,
    async prepare(stage) {
      const { ferry } = await plain.prepare(stage);
      const run: typeof ferry.run = async () => {
        const sample = await ferry.run();
        if (sample.seconds < SECONDS * 0.95)
          throw new Error(`${sample.seconds} s for what the cap spreads over ${SECONDS} s`);
        return sample;
      };
      return { ferry: { ...ferry, run } };
    },
  };
}

export default [
  capped('records-a-second', (records) => ({ sourceKeys: { maxRecordsPerSecond: Math.ceil(records / SECONDS) } })),
  capped('bytes-a-second', (records) => ({
    destinationKeys: { maxBytesPerSecond: Math.ceil((records * RECORD_BYTES) / SECONDS) },
  })),
];
