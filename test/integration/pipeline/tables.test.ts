import { expect, it } from 'vitest';
import { at, project, scratch } from '../tables/support.ts';

it("a job's tables share its cap on records a second", async () => {
  const source = await scratch.postgres();
  const names = ['a', 'b', 'c', 'd'];
  await source.sql(names.map((name) => `create table ${name} as select generate_series(1, 500) as id`).join(';'));
  const job = project({
    source: { ...at(source), tables: names, maxRecordsPerSecond: 400 },
    destination: { type: 'directory', path: 'out' },
  });
  const started = performance.now();
  const { code, stdout } = await job.call('run', '--json');
  expect([code, stdout]).toEqual([0, expect.stringMatching(/"read": ?2000/)]);
  expect(2000 / ((performance.now() - started) / 1000)).toBeLessThan(400 * 1.05);
});
