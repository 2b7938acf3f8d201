import { describe, expect, it } from 'vitest';
import { at, project, rowsOf, scratch } from './support.ts';

// Each column: its type, a value as SQL, and what the other kind of server must then show as text.
const TEXT = `tab\t line\n "q" 'a' \\N \\ \f\u0001 長沙 😀 `;
const HEX = Buffer.from(TEXT).toString('hex');
const POSTGRES = [
  ['boolean', 'true', '1'],
  ['smallint', '-32768', '-32768'],
  ['bigint', '9223372036854775807', '9223372036854775807'],
  ['numeric(38,10)', '1234567890123456789012345678.0123456789', '1234567890123456789012345678.0123456789'],
  ['numeric', '1.50', `1.5${'0'.repeat(29)}`],
  ['money', '12.34', `12.34${'0'.repeat(28)}`],
  ['real', '1.2345678', '1.2345678'],
  ['double precision', '0.30000000000000004', '0.30000000000000004'],
  ['double precision', '1e300', '1e300'],
  ['text', `convert_from('\\x${HEX}', 'utf8')`, TEXT],
  ['varchar(4)', `'長沙😀x'`, '長沙😀x'],
  ['char(4)', `'ab'`, 'ab  '],
  ['text', `''`, ''],
  ['text', `'\\x41'`, '\\x41'],
  ['bytea', `'\\x00ff5c0a27'`, '00FF5C0A27'],
  ['timestamptz', `'2040-03-04 05:06:07.123456+02'`, '2040-03-04 03:06:07.123456'],
  ['timestamp(3)', `'0987-03-04 05:06:07.5'`, '0987-03-04 05:06:07.500000'],
  ['date', `'2024-02-29'`, '2024-02-29'],
  ['time', `'23:59:59.999999'`, '23:59:59.999999'],
  ['timetz', `'01:02:03+08'`, '01:02:03+08'],
  ['interval', `'1 year -2 days 3.5 seconds'`, 'P1Y-2DT3.5S'],
  ['uuid', `'00000000-0000-4000-8000-0000000000ff'`, '00000000-0000-4000-8000-0000000000ff'],
  ['inet', `'10.0.0.1/8'`, '10.0.0.1/8'],
  ['bit(3)', `'101'`, '101'],
  ['int4range', `'[1,5)'`, '[1,5)'],
  ['json', `'{"b":1.10,"a":"\\n\\"\\u00e9"}'`, '{"b":1.10,"a":"\\n\\"\\u00e9"}'],
  ['jsonb', `'[9007199254740993]'`, '[9007199254740993]'],
  ['jsonb', `'"text"'`, '"text"'],
  ['int[]', `'{{1,null},{3,4}}'`, '[[1,null],[3,4]]'],
  ['text[]', `array['a,b', 'NULL', null, '"\\', '']`, '["a,b","NULL",null,"\\"\\\\",""]'],
  ['bytea[]', `array['\\x00'::bytea]`, '["\\\\x00"]'],
  ['timestamptz[]', `array['2026-01-01 00:00:00.000001Z'::timestamptz]`, '["2026-01-01T00:00:00.000001+00:00"]'],
  ['mood', `'glad'`, 'glad'],
  ['price', '1.25', '1.25'],
  ['pair[]', `array[(1, 'x "y"')::pair, (null, '')::pair]`, '[{"n":1,"t":"x \\"y\\""},{"n":null,"t":""}]'],
];
const TYPES = `create type mood as enum ('glad'); create domain price as numeric(5,2); create type pair as (n int, t text)`;
const MYSQL = [
  ['tinyint(1)', '2', '2'],
  ['smallint unsigned', '65535', '65535'],
  ['int unsigned', '4294967295', '4294967295'],
  ['bigint', '-9223372036854775808', '-9223372036854775808'],
  ['bigint unsigned', '18446744073709551615', '18446744073709551615'],
  ['decimal(65,30)', `${'9'.repeat(35)}.${'1'.repeat(30)}`, `${'9'.repeat(35)}.${'1'.repeat(30)}`],
  ['float', '1.2345678', '1.2345678'],
  ['double', '0.30000000000000004', '0.30000000000000004'],
  ['text', `convert(x'${HEX}' using utf8mb4)`, TEXT],
  ['varchar(4)', `'長沙😀x'`, '長沙😀x'],
  ['varchar(4) character set latin1', `'é'`, 'é'],
  [`enum('a','it''s')`, `'it''s'`, "it's"],
  [`set('a','b')`, `'a,b'`, 'a,b'],
  ['blob', `x'00ff5c0a27'`, '\\x00ff5c0a27'],
  ['binary(3)', `x'01'`, '\\x010000'],
  ['varbinary(3)', `''`, '\\x'],
  ['point', 'point(1, 2)', '\\x000000000101000000000000000000f03f0000000000000040'],
  ['bit(10)', `b'101'`, '0000000101'],
  ['datetime(6)', `'9999-12-31 23:59:59.999999'`, '9999-12-31 23:59:59.999999'],
  ['timestamp(6) null', `'2026-03-08 10:30:00.000001'`, '2026-03-08 10:30:00.000001+00'],
  ['date', `'1000-01-01'`, '1000-01-01'],
  ['time(1)', `'-838:59:58.5'`, '-838:59:58.5'],
  ['year', '2155', '2155'],
  ['json', `'{"a":[1.10,"\\\\n"]}'`, '{"a": [1.10, "\\n"]}'],
  ['uuid', `'00000000-0000-4000-8000-0000000000ff'`, '00000000-0000-4000-8000-0000000000ff'],
];
// Values that only a server of the same kind can hold.
const OWN = {
  postgres: [
    ['numeric', `'NaN'`],
    ['double precision', `'-Infinity'`],
    ['double precision', `'-0'`],
    ['timestamptz', `'infinity'`],
    ['timestamptz', `'0044-03-15 12:00:00Z BC'`],
    ['date', `'10000-01-01'`],
  ],
  mysql: [
    ['datetime', `'0000-00-00 00:00:00'`],
    ['timestamp null', `'0000-00-00 00:00:00'`],
    ['date', `'2020-00-00'`],
    ['text', `'a\\0b'`],
  ],
};

const asText = (server: string, type: string, name: string): string => {
  if (server === 'postgres') return `${name}::text`;
  if (/bytea$|blob|binary|point|^bit\(10/.test(type)) return `hex(${name})`;
  return `cast(${name}${type === 'float' ? ' + 0e0' : ''} as char)`;
};

describe.each([
  ['postgres', POSTGRES],
  ['mysql', MYSQL],
] as const)('every common type from %s', (from, common) => {
  it.each(['postgres', 'mysql'] as const)('arrives in %s, inserted and updated', async (to) => {
    const columns = from === to ? [...common, ...OWN[from]] : common;
    const [source, target] = [await scratch[from](), await scratch[to]()];
    if (from === 'postgres') await Promise.all([source, ...(to === from ? [target] : [])].map((one) => one.sql(TYPES)));
    await source.sql(
      `create table things (id int primary key, v int not null, ${columns.map(([type], n) => `c${n} ${type}`)});
       insert into things values (1, 1, ${columns.map(([, value]) => value)}); insert into things (id, v) values (2, 2), (3, 3)`,
    );
    const job = project({
      source: { ...at(source), table: 'things' },
      cursor: { field: 'v' },
      destination: { ...at(target), createTables: true },
    });
    await job.exits(0, 'run');
    await source.sql(`update things set v = 4, ${columns.map(([, value], n) => `c${n} = ${value}`)} where id = 2`);
    await job.exits(0, 'run');

    const select = `select ${columns.map(([type], n) => `${asText(to, type, `c${n}`)} as c${n}`)} from things order by id`;
    const values = columns.map(([, , shown]) => shown);
    const expected = from === to ? await rowsOf(source, select) : [values, values, values.map(() => null)];
    expect(await rowsOf(target, select)).toEqual(expected);
    await job.exits(0, 'verify');
  });
});
