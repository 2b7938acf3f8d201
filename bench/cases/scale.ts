// Ten times the records, and single files far larger than memory may grow.
import { exportCase } from '../export-case.ts';
import { readParquet } from '../readers.ts';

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
  exportCase(
    'parquet-one-file',
    {},
    { source: 'postgres', scale: 3, files: { format: 'parquet', maxRecords: undefined }, read: readParquet },
  ),
];
