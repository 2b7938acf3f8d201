import { expect, onTestFinished, test } from 'vitest';
import { searchRequest } from '../../servers/opensearch.ts';
import { searchUrl } from '../../servers/shared.ts';
import { scratchDatabase } from '../../support/scratch.ts';
import { uniqueName } from '../../support/temp.ts';
import { loadTradesIndex, loadTradesTable } from '../../support/trades.ts';

test('the table and the index hold the same records, over one day', async () => {
  const database = await scratchDatabase();
  const trades = { name: uniqueName(), records: 1000 };
  const index = `${searchUrl()}/${trades.name}`;
  onTestFinished(() => searchRequest(index, 'DELETE'));
  await loadTradesTable(database.url, trades);
  await loadTradesIndex(searchUrl(), database.url, trades);
  const rows = await database.sql(`select row_to_json(t) as record from ${trades.name} t order by id`);
  const { hits } = await searchRequest(`${index}/_search?size=2000&sort=id`);
  expect(hits.hits.map((hit) => hit._source)).toEqual(rows.map((row) => row.record));
  expect(new Date(rows.at(-1).record.collected_at)).toEqual(new Date('2026-01-02T00:00:00Z'));
});

test('a skewed table has 90% of its records in one second', async () => {
  const database = await scratchDatabase();
  await loadTradesTable(database.url, { records: 1000, skewed: true });
  const busiest =
    "select count(*)::int from trades group by date_trunc('second', collected_at) order by 1 desc limit 1";
  expect(await database.sql(busiest)).toEqual([{ count: 900 }]);
});
