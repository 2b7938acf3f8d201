import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { tableFeed } from '../pipeline/support.ts';

/** Exports all of two tables once in a long while. Planning `u` runs `mishap` until `mend` is called. */
async function twoTables(mishap: string) {
  const { db, feed } = await tableFeed(1, {
    schedule: 'rate(300 days)',
    source: { table: undefined, tables: ['t', 'u'] },
    cursor: undefined,
    files: { name: '{table}_{window}_{seq}.{ext}' },
    retry: { interval: '1s' },
  });
  await db.sql('create table u as select 2 as id');
  const flag = join(feed.folder, 'broken');
  writeFileSync(flag, '');
  feed.hooks(`
    import { existsSync } from 'node:fs';
    import { setTimeout } from 'node:timers/promises';
    export async function beforeWindow({ window: { table } }) {
      if (table !== 'u' || !existsSync(${JSON.stringify(flag)})) return;
      while (!existsSync(${JSON.stringify(join(feed.out, 't_1_1.jsonl'))})) await setTimeout(10);
      await setTimeout(200);
      ${mishap};
    }`);
  const serve = () => {
    const serving = feed.start('serve');
    onTestFinished(() => void serving.child.kill());
    return serving;
  };
  return { feed, serve, mend: () => rmSync(flag) };
}

const patience = { timeout: 15_000 };

test('a table that could not be planned is tried again before the next tick, and the others are not', async () => {
  const { feed, serve, mend } = await twoTables("throw new Error('locked')");
  const { output } = serve();
  await expect.poll(() => output.stderr, patience).toContain('next run at');
  mend();
  await expect.poll(() => output.stderr, patience).toContain('recovered');
  expect(feed.names()).toEqual(['t_1_1.jsonl', 'u_1_1.jsonl']);
});

test('a restart makes up the tables that a tick did not reach, and no others', async () => {
  const { feed, serve, mend } = await twoTables("process.kill(process.pid, 'SIGKILL')");
  await serve();
  mend();
  const { output } = serve();
  await expect.poll(() => output.stderr, patience).toContain('next run at');
  expect(feed.names()).toEqual(['t_1_1.jsonl', 'u_1_1.jsonl']);
});
