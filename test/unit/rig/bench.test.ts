import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { checkOutput, csvId, lineReader } from '../../../bench/output.ts';
import { judge, summarize } from '../../../bench/report.ts';
import { tempFolder } from '../../support/temp.ts';

const row = (id) => `${id},2026-01-01,ACC-1,buy,1.00,Austin,f,10.1.1.1,"order ""a"", b"\n`;

function check(files) {
  const folder = tempFolder();
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  return checkOutput(folder, 3, lineReader(csvId));
}

test('output passes with every id once', async () => {
  expect(await check({ a: `id,note\n${row(3)}`, b: row(1) + row(2) })).toMatchObject({ files: 2, records: 3 });
});

test.each([
  ['id 2 is missing', { a: row(1) + row(3) }],
  ['id 1 again', { a: row(1) + row(2), b: row(3) + row(1) }],
  ['a broken record', { a: row(1) + row(2) + row(3).slice(0, -3) }],
  ['left behind', { a: row(1) + row(2) + row(3), '.a.part': '' }],
])('output fails with: %s', (message, files) => expect(check(files)).rejects.toThrow(message));

test('Ferry is held against the fastest peer, by median time and highest memory', () => {
  const runs = (name, ...times) =>
    summarize(
      name,
      times.map((seconds) => ({ seconds, peakMb: seconds * 100 })),
    );
  const standings = { ferry: runs('ferry', 1, 9, 2), peers: [runs('slow', 20), runs('quick', 6)] };
  expect(judge({ timesPeer: 3, peakMb: 300 }, standings)).toEqual([
    { text: '3.00× as fast as quick (at least 3)', met: true },
    { text: '900 MB of memory (at most 300)', met: false },
  ]);
});
