import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { stringify } from 'yaml';
import { ferry } from '../../support/ferry.ts';
import { type Database, scratchDatabase } from '../../support/scratch.ts';
import { scratchMysql } from '../../support/scratch-mysql.ts';
import { tempFolder } from '../../support/temp.ts';

export const scratch = { postgres: scratchDatabase, mysql: scratchMysql };

export const at = ({ url }: Database) => ({ type: url.startsWith('mysql') ? 'mysql' : 'postgres', url });

/** A job in a folder of its own, and the command line on it. */
export function project(job: object) {
  const cwd = tempFolder();
  const write = (changes = {}) => writeFileSync(join(cwd, 'job.yml'), stringify({ ...job, ...changes }));
  const call = (command: string, ...args: string[]) =>
    ferry([command, 'job.yml', ...args], { cwd, env: { TZ: 'America/Los_Angeles' } });
  write();
  return {
    cwd,
    write,
    call,
    /** Gives all that the command printed. */
    async exits(code: number, command: string, ...args: string[]) {
      const result = await call(command, ...args);
      expect(result.code, result.stdout + result.stderr).toBe(code);
      return result.stdout + result.stderr;
    },
  };
}

export const rowsOf = async (database: Database, select: string) =>
  (await database.sql(select)).map((row) => Object.values(row).map((value) => (value === null ? null : String(value))));
