import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { stringify } from 'yaml';
import { ferry } from '../../support/ferry.ts';
import { startProxy } from '../../support/proxy.ts';
import { scratchDatabase } from '../../support/scratch.ts';
import { tempFolder } from '../../support/temp.ts';
import { destinationOn, ownBroker, subscribe } from './support.ts';

async function begin(rows, source, destination) {
  const database = await scratchDatabase();
  await database.sql(`create table items (id int primary key, price numeric(6, 2));
    insert into items select n, 1.10 from generate_series(1, ${rows}) n`);
  const cwd = tempFolder();
  const job = { source: { type: 'postgres', url: database.url, ...source }, cursor: { field: 'id' }, destination };
  // As people write it: not in quotes.
  writeFileSync(join(cwd, 'feed.yml'), stringify(job).replace('protocol: "5"', 'protocol: 5'));
  return (command) => ferry([command, 'feed.yml'], { cwd });
}

test('a broker restart in the middle of a file loses nothing, and the copies share their ids', async () => {
  const broker = await ownBroker({ config: ['set_tcp_nodelay true'] });
  const { messages, received } = await subscribe(broker);
  const proxy = await startProxy(broker);
  onTestFinished(() => proxy.stop());
  const destination = destinationOn(broker, { url: `mqtt://127.0.0.1:${proxy.port}`, protocol: '5' });
  const run = await begin(1000, { table: 'items' }, destination);
  expect((await run('check')).stdout).toMatch(/Messages go to feed\.\s+The\s+right/);
  // Holds the file in the middle, however fast the machine is.
  proxy.inject({ action: 'stall', direction: 'up', afterBytes: 30_000 });
  const first = run('run');
  await expect.poll(() => proxy.stats.faults && messages.length, { timeout: 60_000 }).toBeGreaterThan(100);
  await broker.restart();
  proxy.disrupt('reset');
  expect(await first).toMatchObject({ code: 0 });
  const all = await received();
  const once = new Map(all.map(({ id, text }) => [id, text]));
  expect(all.length).toBeGreaterThan(1100);
  expect(new Set(all.map(({ text }) => text)).size).toBe(1000);
  expect([...once].map(([id, text]) => text.replace(id, ''))).toEqual(
    Array.from({ length: 1000 }, (_, n) => `{"id":"","record":{"id":${n + 1},"price":1.10}}`),
  );
});

test('the message that is retained is the newest, however the table holds its rows', async () => {
  const broker = await ownBroker();
  const { received } = await subscribe(broker);
  const backwards = { query: 'select * from items order by price, id desc', key: 'id' };
  const run = await begin(3, backwards, destinationOn(broker, { retain: true }));
  expect(await run('run')).toMatchObject({ code: 0 });
  expect((await received()).map(({ text }) => JSON.parse(text).record.id)).toEqual([1, 2, 3]);
});

test('check and verify publish nothing and say what they cannot know; a second run sends nothing', async () => {
  const broker = await ownBroker();
  const { received } = await subscribe(broker);
  const run = await begin(3, { tables: '*' }, destinationOn(broker, { topic: '{job}/{table}', batch: 10 }));
  expect(await run('check')).toMatchObject({ code: 0 });
  for (const command of ['run', 'run']) expect(await run(command)).toMatchObject({ code: 0 });
  const verified = await run('verify');
  expect(verified.stdout).toMatch(/cannot be read back/);
  expect(await received()).toMatchObject([{ topic: 'feed/items' }]);
});
