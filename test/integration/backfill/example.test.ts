// The example `readings` under other writers and `kill -9`. FERRY_BACKFILL_DOCUMENTS sets its size.
import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { searchUrl } from '../../servers/shared.ts';
import { ferry, repository } from '../../support/ferry.ts';
import { loadReadings, reading, routingOf, takenAt } from '../../support/readings.ts';
import { tempFolder } from '../../support/temp.ts';
import { call, family } from '../elasticsearch/support.ts';

const SIZE = Number(process.env.FERRY_BACKFILL_DOCUMENTS ?? 4000);
const EARLIER = '1999-09-09T09:00:00Z';

/** Some documents have the field already, and some a decimal that a partial update would respell. */
function spell(n, year?, filled = false) {
  const text = JSON.stringify(reading(n, year)).slice(0, -1) + (n % 13 === 0 ? ',"price":1.10' : '');
  const date = n % 50 === 1 ? EARLIER : filled && takenAt(reading(n, year));
  return date ? `${text},"takenAt":"${date}"}` : `${text}}`;
}

/** Replaces, deletes and adds documents until stopped. `years` has each one's last year, or null once deleted. */
function startWriter(index) {
  const years = new Map<number, number | null>();
  let [stopped, turn] = [false, 0];
  const done = (async () => {
    while (!stopped) {
      let body = '';
      for (const end = turn + 10; turn < end; turn++) {
        const n = turn % 10 === 9 ? SIZE + turn : (turn * 7919) % SIZE;
        const address = JSON.stringify({ _id: String(n), routing: routingOf(n) });
        const year = turn % 10 === 3 ? null : 1900 + (turn % 90);
        years.set(n, year);
        body += year === null ? `{"delete":${address}}\n` : `{"index":${address}}\n${spell(n, year)}\n`;
      }
      expect((await call('POST', `${index}/_bulk`, body)).errors).toBe(false);
      await sleep(50);
    }
  })();
  const stop = () => {
    stopped = true;
    return done;
  };
  return { years, stop };
}

/** Each document's id, routing and stored text. */
async function* documentsOf(index) {
  const post = async (path, body) => {
    const init = { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(body) };
    return (await fetch(`${searchUrl()}/${path}`, init)).text();
  };
  for (let page = await post(`${index}/_search?scroll=1m`, { size: 10_000, sort: ['_doc'] }); ; ) {
    const hits = [...page.matchAll(/"_id":"(\d+)","_score":null,(?:"_routing":"(.*?)",)?"_source":(\{.*?\})/g)];
    if (hits.length === 0) return;
    yield* hits.map(([, id, routing, text]) => ({ n: Number(id), routing, text }));
    page = await post('_search/scroll', { scroll: '1m', scroll_id: /"_scroll_id":"(.*?)"/.exec(page)?.[1] });
  }
}

test('every document gets its date and no other change', { timeout: 120_000 + SIZE }, async () => {
  const index = `${family().prefix}-readings`;
  await loadReadings(`${searchUrl()}/${index}`, SIZE, spell);
  const cwd = tempFolder();
  copyFileSync(join(repository, 'jobs/examples/readings.hooks.ts'), join(cwd, 'readings.hooks.ts'));
  const job = readFileSync(join(repository, 'jobs/examples/readings.yaml'), 'utf8');
  // A small index is cut finely and written slowly, so that the kills fall between slices and files as in a large one.
  const scaled = (text) =>
    `${text.replace('  query:', '  slices: 7\n  query:').replace('  mode:', '  maxRecordsPerSecond: 2000\n  mode:')}files: { maxRecords: 200 }`;
  writeFileSync(
    join(cwd, 'readings.yaml'),
    (SIZE < 100_000 ? scaled(job) : job).replace('index: readings', `index: ${index}`),
  );
  const start = (command) => ferry([command, 'readings.yaml'], { cwd, env: { SEARCH_URL: searchUrl() } });
  const succeed = async (command) => {
    const { code, stdout, stderr } = await start(command);
    expect(code, stdout + stderr).toBe(0);
  };
  const writes = async () => (await call('GET', `${index}/_stats/indexing`))._all.total.indexing.index_total;

  const writer = startWriter(index);
  try {
    for (const share of [0.1, 0.25]) {
      const goal = (await writes()) - writer.years.size + SIZE * share;
      const running = start('run');
      while (running.child.exitCode === null && (await writes()) - writer.years.size < goal) await sleep(20);
      running.child.kill('SIGKILL');
      expect(await running).toMatchObject({ signal: 'SIGKILL' });
    }
    await succeed('run');
  } finally {
    await writer.stop();
  }
  // The schedule's next run takes what was written behind the first one's back.
  await call('POST', `${index}/_refresh`);
  const left = (await call('GET', `${index}/_count?q=NOT _exists_:takenAt`)).count;
  expect(left).toBeLessThanOrEqual(writer.years.size);
  await succeed('run');

  const before = await writes();
  await succeed('run');
  await succeed('verify');
  expect(await writes()).toBe(before);
  let count = 0;
  for await (const found of documentsOf(index)) {
    const { n } = found;
    const year = writer.years.get(n);
    const wanted = { n, routing: routingOf(n), text: year === null ? 'deleted' : spell(n, year, true) };
    if (found.text !== wanted.text || found.routing !== wanted.routing) expect(found).toEqual(wanted);
    count++;
  }
  const changes = [...writer.years].map(([n, year]) => Number(year !== null) - Number(n < SIZE));
  expect(count).toBe(changes.reduce((sum, change) => sum + change, SIZE));
});
