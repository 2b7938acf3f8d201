// What the references forbid. With FERRY_TEST_TDENGINE_URL, this shows where the double and a server disagree.
import { expect, it } from 'vitest';
import { METERS, START, scratch } from './support.ts';

it('refuses what the SQL reference forbids', async () => {
  const { sql } = await scratch();
  await sql(METERS, "create table $.d1 using $.meters tags ('a', 1)");
  await sql('create stable $.wide (ts timestamp, d double, v varchar(60000)) tags (info json)');
  for (const statement of [
    'select * from meters',
    'create table $.select (ts timestamp, v int)',
    'create table $.`a.b` (ts timestamp, v int)',
    `create table $.${'x'.repeat(193)} (ts timestamp, v int)`,
    'create table $.t (v int, ts timestamp)',
    'create table $.t (ts timestamp)',
    'create table $.t (ts timestamp, v json)',
    'create table $.t (ts timestamp, v float primary key)',
    'create table $.t (ts timestamp, a varchar(40000), b varchar(40000))',
    'create stable $.t (ts timestamp, v int) tags (a json, b int)',
    'create stable $.t (ts timestamp, v int) tags (a decimal(5,2))',
    `create table $.d2 using $.meters tags ('${'x'.repeat(21)}', 1)`,
    'alter stable $.meters modify tag site varchar(5)',
    'insert into $.d1 values (null, 1)',
    `insert into $.d1 values (${START}, 2147483648)`,
    "insert into $.d1 values ('1900-01-01T00:00:00Z', 1)",
    `insert into $.d1 values ${`(${START}, 1)`.repeat(60_000)}`,
    `insert into $.w using $.wide tags (null) values (${START}, 5e-324, '')`,
    `insert into $.w using $.wide tags (null) values (${START}, 1, '${'\\n'.repeat(40_000)}')`,
    `create table $.w2 using $.wide tags ('{"é":1}')`,
    'delete from $.d1 where volts = 1',
  ]) {
    await expect(sql(statement), statement.slice(0, 80)).rejects.toThrow(/^0x/);
  }
});

it('ignores the tags of an insert into a table that exists, and lists empty tables only for TAGS', async () => {
  const { sql, sorted } = await scratch();
  await sql(METERS, "create table $.d1 using $.meters tags ('a', 1) $.d2 using $.meters tags ('b', 2)");
  await sql(`insert into $.d1 using $.meters tags ('changed', 1) values (${START}, 1) (${START + 1}, 1)`);
  expect(await sorted('select site from $.meters')).toEqual([['a'], ['a']]);
  expect(await sorted('select tags site from $.meters')).toEqual([['a'], ['b']]);
});
