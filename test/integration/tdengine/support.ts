import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse } from 'lossless-json';
import { expect, onTestFinished } from 'vitest';
import { defineJob, runJob } from '../../../index.ts';
import { startTdengine } from '../../servers/tdengine/index.ts';
import { tempFolder, uniqueName } from '../../support/temp.ts';

export async function ownDouble(tls?) {
  const double = await startTdengine(tls);
  onTestFinished(() => double.stop());
  return double;
}

/** Not the product's own quoting, so that a mistake there cannot cancel itself out. */
export const text = (value) => (value === null ? 'null' : `"${value.replace(/["\\]/g, '\\$&')}"`);

/**
 * A database that is dropped when the test ends: on `double`, or else on the server that FERRY_TEST_TDENGINE_URL
 * names, or else on a new double. With `options` null it is not created. In `sql`, `$` stands for its name.
 */
export async function scratch(options: string | null = '', double?) {
  const real = double ? undefined : process.env.FERRY_TEST_TDENGINE_URL;
  const url = real ?? (double ?? (await ownDouble())).url;
  const [address, database] = [new URL(url), uniqueName()];
  const authorization = `Basic ${btoa(decodeURIComponent(`${address.username}:${address.password}`))}`;
  async function sql(...statements) {
    let rows = [];
    for (const statement of statements) {
      const body = statement.replace(/\$(?=\.| |$)/g, database);
      const reply = await fetch(`${address.origin}/rest/sql`, { method: 'POST', headers: { authorization }, body });
      const { code, desc, data } = parse(await reply.text(), undefined, String);
      if (code !== '0') throw new Error(`0x${Number(code).toString(16)}: ${desc}`);
      rows = data;
    }
    return rows;
  }
  if (options !== null) await sql(`create database $ ${options.includes('keep') ? '' : 'keep 36500'} ${options}`);
  if (real) onTestFinished(async () => void (await sql('drop database if exists $')));
  const sorted = async (query) => (await sql(query)).sort((a, b) => JSON.stringify(a).localeCompare(JSON.stringify(b)));
  return {
    settings: { type: 'tdengine', url, database },
    port: Number(address.port),
    sql,
    sorted,
    /** A table's definition, points and child tables, as the server gives them. */
    async dump(table) {
      const columns = (await sql(`describe $.\`${table}\``)).map((row) => row.slice(0, 4));
      const tags = columns.filter((row) => row[3] === 'TAG').map(([name]) => `\`${name}\``);
      const list = columns.map(([name]) => `\`${name}\``);
      return {
        columns,
        points: await sorted(`select tbname, ${list} from $.\`${table}\``),
        children: tags.length > 0 ? await sorted(`select tags tbname, ${tags} from $.\`${table}\``) : [],
      };
    },
  };
}

export const METERS = 'create stable $.meters (ts timestamp, volts int) tags (site varchar(20), floor int)';
export const START = Date.parse('2026-01-01T00:00:00Z');

/** A job with a state of its own. Its destination is the folder `out`, unless the settings say otherwise. */
export async function jobFor(settings) {
  const folder = tempFolder();
  const [state, out] = [join(folder, 'state'), join(folder, 'out')];
  const define = () =>
    defineJob('copy', { retry: { interval: 'off' }, destination: { type: 'directory', path: out }, ...settings });
  const attempt = async (options = {}) => runJob(await define(), { state, ...options });
  const names = () => (existsSync(out) ? readdirSync(out).sort() : []);
  return {
    state,
    out,
    names,
    attempt,
    async run(options = {}) {
      const result = await attempt(options);
      expect(result.failures).toEqual([]);
      expect(result.exitCode).toBe(0);
    },
    lines: () => names().flatMap((name) => readFileSync(join(out, name), 'utf8').trimEnd().split('\n')),
  };
}
