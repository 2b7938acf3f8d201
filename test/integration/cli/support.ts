import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, vi } from 'vitest';
import { stringify } from 'yaml';
import { ferry } from '../../support/ferry.ts';
import { scratchDatabase } from '../../support/scratch.ts';
import { tempFolder } from '../../support/temp.ts';

export const ids = (first, last) => Array.from({ length: last - first + 1 }, (_, index) => first + index);

export const eventually = (check) => vi.waitFor(check, { timeout: 60_000, interval: 50 });

/** A folder with the job `orders.yml`, over a table of five rows, one a day from 2026-01-01. */
export async function project(settings = {}) {
  const cwd = tempFolder();
  const database = await scratchDatabase();
  await database.sql(
    'create table orders (id int primary key, note text, at timestamptz); create index on orders (at)',
  );
  const add = (first, last) =>
    database.sql(
      `insert into orders select n, 'note ' || n, '2025-12-31 00:00Z'::timestamptz + n * interval '1 day'
       from generate_series(${first}, ${last}) n`,
    );
  await add(1, 5);
  const write = (changes = {}, name = 'orders') => {
    const source = { type: 'postgres', url: '${env:ORDERS_URL}', table: 'orders', ...changes.source };
    const defaults = {
      cursor: { field: 'id' },
      files: { maxRecords: 2 },
      destination: { type: 'directory', path: 'out' },
    };
    writeFileSync(join(cwd, `${name}.yml`), stringify({ ...defaults, ...changes, source }));
  };
  write(settings);
  writeFileSync(join(cwd, '.env'), `ORDERS_URL=${database.url}\n`);
  const out = settings.destination?.directory ?? join(cwd, 'out');
  const names = () => (existsSync(out) ? readdirSync(out).sort() : []);
  const run = (command, ...args) => ferry([command, 'orders.yml', ...args], { cwd });
  return {
    cwd,
    out,
    database,
    add,
    write,
    names,
    run,
    /** The job's part of the `--json` document. */
    async json(command, ...args) {
      const { code, stdout } = await run(command, ...args, '--json');
      const { exitCode, jobs } = JSON.parse(stdout);
      expect(exitCode).toBe(code);
      return jobs[0];
    },
    delivered: () =>
      names()
        .filter((name) => name.endsWith('.jsonl'))
        .flatMap((name) => readFileSync(join(out, name), 'utf8').trimEnd().split('\n'))
        .map((line) => JSON.parse(line).id)
        .sort((a, b) => a - b),
  };
}
