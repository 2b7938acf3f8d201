import { expect, it } from 'vitest';
import { at, project, rowsOf, scratch } from './support.ts';

it('refuses tables that differ only in letter case, until one is left out', async () => {
  const [source, target] = [await scratch.postgres(), await scratch.postgres()];
  for (const [name, note] of [
    ['orders', 'lower'],
    ['"Orders"', 'upper'],
  ])
    await source.sql(`create table ${name} (id int primary key, note text); insert into ${name} values (1, '${note}')`);
  const job = project({ source: { ...at(source), tables: '*' }, destination: { ...at(target), createTables: true } });
  expect(await job.exits(2, 'run')).toContain('differ only in letter case');
  expect(await rowsOf(target, "select 1 from pg_tables where schemaname = 'public'")).toEqual([]);
  job.write({ source: { ...at(source), tables: ['*', '!Orders'] } });
  await job.exits(0, 'run');
  expect(await rowsOf(target, 'table orders')).toEqual([['1', 'lower']]);
});

it('counts, in status, a row that waited for a unique value and was then quarantined', async () => {
  const [source, target] = [await scratch.postgres(), await scratch.postgres()];
  await source.sql("create table users (id int primary key, mail text); insert into users values (1, 'a'), (2, 'b')");
  await target.sql("create table users (id int primary key, mail text unique); insert into users values (9, 'b')");
  const job = project({
    source: { ...at(source), table: 'users' },
    destination: at(target),
    onBadRecord: 'quarantine',
  });
  await job.exits(0, 'run');
  const { jobs } = JSON.parse((await job.call('status', '--json')).stdout);
  expect(jobs[0].windows[0].counts).toMatchObject({ written: 1, quarantined: 1 });
});
