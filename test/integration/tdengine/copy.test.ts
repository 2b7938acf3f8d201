import { cpSync, readdirSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { stringify } from 'yaml';
import { ferry } from '../../support/ferry.ts';
import { tempFolder } from '../../support/temp.ts';
import { jobFor, METERS, ownDouble, START, scratch, text } from './support.ts';

const TEXTS = ['', "it's", '"); drop table x; --', '\\', '\\x41\\%\\_\\n', 'a\r\n\tb\u0001', '长沙 🚢', 'NULL', '],['];
const TABLES = ['Select', 'docs', 'plain', 'bare', 'lonely'];

/** Every type at its limits, awkward names, and tables and child tables with nothing in them. */
async function fill({ sql }, digits = 9) {
  const at = (n) => BigInt(START) * 10n ** BigInt(digits - 3) + BigInt(n);
  const columns = `ts timestamp, b bool, i8 tinyint, i16 smallint, i32 int, i64 bigint, u8 tinyint unsigned,
    u16 smallint unsigned, u32 int unsigned, u64 bigint unsigned, f float, d double, \`from\` varchar(40), n nchar(24),
    raw varbinary(8), shape geometry(200), money decimal(38,10), big blob, seen timestamp`;
  await sql(
    `create stable $.\`Select\` (${columns}) tags (\`Tag it\` nchar(24), tu bigint unsigned, tf float, tt timestamp, tb bool)`,
    `create table $.\`A'b "c\` using $.\`Select\` tags ('长"\\'\\\\', 18446744073709551615, 0.1, ${at(1)}, true)`,
    'create table $.nothing using $.`Select` tags (null, null, null, null, null)',
    `insert into $.\`A'b "c\` values
      (${at(1)}, true, -128, -32768, -2147483648, -9223372036854775808, 0, 0, 0, 0, -3.4e38, -1.7976931348623157e308,
        'a', 'b', '\\x00ff', 'point(0.1 -2)', -9999999999999999999999999999.9999999999, '\\x01', -1)
      (${at(2)}, false, 127, 32767, 2147483647, 9223372036854775807, 255, 65535, 4294967295, 18446744073709551615, 0.1,
        1e20, '', '', '', 'polygon((0 0, 1 0, 1 1, 0 0))', 0.0000000001, '\\x00', ${at(999)})
      (${at(3)}, ${Array(18).fill('null')})`,
    `insert into $.\`A'b "c\` (ts, \`from\`, n, d, shape) values
      ${TEXTS.map((one, n) => `(${at(n + 10)}, ${text(one)}, ${text(one)}, 0.30000000000000004, 'linestring(1 1, 2 ${n})')`).join(' ')}`,
    'create stable $.docs (ts timestamp, id varchar(8) primary key, v int) tags (info json)',
    `insert into $.doc1 using $.docs tags ('{"k":"a}b","n":1.5}') values (${at(1)}, 'a', 1) (${at(1)}, 'b', 2)`,
    'create table $.doc2 using $.docs tags (null)',
    'create table $.plain (ts timestamp, v double)',
    `insert into $.plain values (${at(7)}, 1.5) (-86400, 2)`,
    'create table $.bare (ts timestamp, v nchar(3))',
    'create stable $.lonely (ts timestamp, v int) tags (t int)',
  );
}

async function expectSame(target, source, tables = TABLES) {
  for (const table of tables) expect(await target.dump(table), table).toEqual(await source.dump(table));
}

it.each([
  ['ms', 3],
  ['us', 6],
  ['ns', 9],
])('copies every type and every table, empty ones too, in %s', async (precision, digits) => {
  const [source, target] = [await scratch(`precision '${precision}'`), await scratch(null)];
  await fill(source, digits);
  await (await jobFor({ source: source.settings, destination: target.settings })).run();
  await expectSame(target, source);
  expect((await target.dump('Select')).points).toHaveLength(12);
  const where = `where name = '${target.settings.database}'`;
  expect(await target.sql(`select \`precision\` from information_schema.ins_databases ${where}`)).toEqual([
    [precision],
  ]);
});

it('follows new and late points, new tables, changed tags and wider tables, and writes nothing when idle', async () => {
  const double = await ownDouble();
  const [source, target] = [await scratch(), await scratch(null, double)];
  await source.sql(METERS, `insert into $.d1 using $.meters tags ('north', 1) values (${START}, 220)`);
  const job = await jobFor({ source: source.settings, cursor: { endOffset: '0s' }, destination: target.settings });
  await job.run();
  double.statements.length = 0;
  await job.run();
  expect(double.statements).toEqual([]);

  await source.sql("alter table $.d1 set tag site = 'south'", "create table $.d2 using $.meters tags ('east', 2)");
  await job.run();
  await expectSame(target, source, ['meters']);

  await source.sql(
    'alter stable $.meters add column amps float',
    'alter stable $.meters add tag owner nchar(5)',
    'alter stable $.meters modify tag site varchar(40)',
    `alter table $.d2 set tag site = '${'x'.repeat(40)}'`,
    `insert into $.d1 values (now, 221, 1.5) $.d3 using $.meters tags ('west', 3, 'me') values (${START - 5}, 1, 2)`,
    'create table $.added (ts timestamp, v int)',
  );
  await job.run();
  await expectSame(target, source, ['meters', 'added']);
  expect((await target.dump('meters')).points).toHaveLength(3);
});

it('takes a handful of statements and ledger records for ten thousand child tables', async () => {
  const [from, to] = [await ownDouble(), await ownDouble()];
  const [source, target] = [await scratch('', from), await scratch(null, to)];
  const child = (n) => `$.d${n} using $.meters tags ('site ${n}', ${n})`;
  const some = (first, make) => Array.from({ length: 5000 }, (_, n) => make(first + n)).join(' ');
  await source.sql(
    METERS,
    `create table ${some(0, child)}`,
    `insert into ${some(5000, (n) => `${child(n)} values (${START}, ${n})`)}`,
  );
  const job = await jobFor({ source: source.settings, destination: target.settings });
  from.statements.length = 0;
  await job.run();
  expect(from.statements.length).toBeLessThan(50);
  expect(to.statements.length).toBeLessThan(50);
  expect(
    readdirSync(job.state, { recursive: true, withFileTypes: true }).filter((one) => one.isFile()).length,
  ).toBeLessThan(50);
  expect(await target.sql('select count(*), sum(volts) from $.meters')).toEqual([['5000', '37497500']]);
  expect(await target.sql('select count(*) from (select distinct tbname from $.meters)')).toEqual([['10000']]);

  await source.sql('alter table $.d7 set tag floor = null');
  to.statements.length = 0;
  await job.run();
  expect(to.statements.filter((sql) => !/^(select|show|describe)|ferry_progress/.test(sql))).toEqual([
    `alter table \`${target.settings.database}\`.\`d7\` set tag \`floor\` = NULL`,
  ]);
});

it('puts child tables and the definition through the transform', async () => {
  const [source, target] = [await scratch(), await scratch(null)];
  await source.sql(METERS, "create table $.d1 using $.meters tags ('secret', 1)");
  const transform = { rename: { ts: 'seen', floor: 'storey', tbname: 'meter' }, mask: ['site'] };
  await (
    await jobFor({ source: source.settings, transform, destination: { ...target.settings, table: 'my_{table}' } })
  ).run();
  const { columns, children } = await target.dump('my_meters');
  expect(columns.map(([name, , , note]) => `${name}${note}`)).toEqual(['seen', 'volts', 'siteTAG', 'storeyTAG']);
  expect(children).toEqual([['d1', expect.stringMatching(/^\*+$/), '1']]);
});

it('carries a database as files to a cluster that it cannot reach', async () => {
  const [source, target] = [await scratch("precision 'ns'"), await scratch(null)];
  await fill(source);
  const sender = await jobFor({ source: source.settings, files: { schema: true, maxRecords: 5, order: 'cursor' } });
  const inbox = tempFolder();
  const receiver = await jobFor({
    source: { type: 'file', path: join(inbox, '*.jsonl'), format: 'json' },
    destination: target.settings,
  });
  const carried = new Set();
  async function carry() {
    await sender.run();
    for (const name of sender.names()) if (!carried.has(name)) cpSync(join(sender.out, name), join(inbox, name));
    for (const name of sender.names()) carried.add(name);
    await receiver.run();
  }
  await carry();
  await expectSame(target, source);

  await source.sql(
    `alter table $.doc2 set tag info = '{"moved":true}'`,
    'alter table $.plain add column w int',
    `insert into $.plain values (${START}000500, 3, 4)`,
    'create table $.later using $.lonely tags (5)',
  );
  await carry();
  await expectSame(target, source);
});

it('stops at carried points whose schema has not come, and goes on once that is loaded', async () => {
  const [source, target] = [await scratch(), await scratch(null)];
  await source.sql(METERS, `insert into $.d1 using $.meters tags ('north', 1) values (${START}, 220)`);
  const sender = await jobFor({ source: source.settings, files: { schema: true, order: 'cursor' } });
  await sender.run();
  const [schema, points] = await Promise.all(
    sender.names().map((name) =>
      jobFor({
        source: { type: 'file', path: join(sender.out, name), format: 'json' },
        destination: target.settings,
        retry: { interval: '1h' },
      }),
    ),
  );
  const { failures } = await points.attempt();
  expect(failures[0]).toMatchObject({
    message: expect.stringContaining('no table "meters"'),
    next: expect.stringContaining('_schema'),
  });
  await schema.run();
  await points.run();
  await expectSame(target, source, ['meters']);
});

it('checks, runs and verifies from the command line', async () => {
  const [source, target, cwd] = [await scratch(), await scratch(null), tempFolder()];
  await source.sql(
    METERS,
    `insert into $.d1 using $.meters tags ('north', 1) values (${START}, 220) (${START + 1}, 221)`,
  );
  await writeFile(join(cwd, 'copy.yml'), stringify({ source: source.settings, destination: target.settings }));
  const command = (name) => ferry([name, 'copy.yml'], { cwd });
  expect(await command('check')).toMatchObject({ code: 0 });
  await expect(target.sql('describe $.meters')).rejects.toThrow(/Database not exist/);
  expect(await command('run')).toMatchObject({ code: 0, stdout: expect.stringContaining('delivered 2 records') });
  await target.sql(`insert into $.d1 values (${START}, 0)`, `delete from $.d1 where ts = ${START + 1}`);
  const { code, stdout } = await command('verify');
  expect(stdout).toMatch(/00:00:00Z of "meters" differs in volts.*lacks point tbname=d1, ts=2026-01-01T00:00:00.001Z/s);
  expect(code).toBe(1);
});
