// Ten times the records, and one file of 2 GB.
import { exportCase } from '../export-case.ts';

export default [
  ...(['search', 'postgres'] as const).map((source) =>
    exportCase(`${source}-tenfold`, { timesBasePerRecord: 1.1 }, { source, scale: 10, base: { source } }),
  ),
  exportCase(
    'postgres-one-file',
    { timesBasePerByte: 2 },
    {
      source: 'postgres',
      scale: 7.2,
      sourceKeys: { slices: 1 },
      job: { cursor: undefined },
      files: { maxRecords: undefined },
      base: { source: 'postgres' },
    },
  ),
];
