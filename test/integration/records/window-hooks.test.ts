import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { ferry } from '../../support/ferry.ts';
import { hooksFile, linesOf } from '../../support/records.ts';
import { scratchIndex } from '../../support/scratch.ts';

const HOOKS = `
  import { appendFileSync, existsSync } from 'node:fs';
  const log = (...entry: unknown[]) => appendFileSync('calls', JSON.stringify(entry) + '\\n');
  export default {
    beforeWindow() { log('before'); return { token: 'p' + process.pid }; },
    indices: () => [process.env.CHOSEN],
    record(r) { if (r.n === 2 && !existsSync('mended')) throw new Error('not yet'); },
    text: (r) => r.n + '|' + r.token,
    fileName: ({ seq }, { window }) => window.values.token + '-' + seq + '.txt',
    afterWindow: (totals) => log('after', totals),
    onError: ({ step, message }) => log(step, message),
  };`;

test('a window that fails and is finished by another process keeps its values', async () => {
  const [named, chosen] = [await scratchIndex(), await scratchIndex()];
  await Promise.all([named.add([{ n: 0 }]), chosen.add([{ n: 1 }, { n: 2 }])]);
  const job = {
    source: { type: 'elasticsearch', url: named.url, index: named.name },
    transform: { set: { token: '{values.token}' } },
    hooks: 'hooks.ts',
    destination: { type: 'directory', path: 'out' },
  };
  const cwd = dirname(hooksFile(HOOKS, { 'feed.yaml': JSON.stringify(job) }));
  const options = { cwd, env: { CHOSEN: chosen.name } };

  const first = ferry(['run', 'feed.yaml'], options);
  expect(await first).toMatchObject({ code: 1, stderr: expect.stringContaining('not yet') });
  writeFileSync(join(cwd, 'mended'), '');
  const second = await ferry(['run', 'feed.yaml'], options);
  expect(second.code, second.stderr).toBe(0);

  const token = `p${first.child.pid}`;
  expect(readdirSync(join(cwd, 'out'))).toContain(`${token}-1.txt`);
  expect(linesOf(readFileSync(join(cwd, 'out', `${token}-1.txt`))).sort()).toEqual([`1|${token}`, `2|${token}`]);
  const calls = linesOf(readFileSync(join(cwd, 'calls'))).map((line) => JSON.parse(line));
  expect(calls.slice(calls.findIndex(([hook]) => hook !== 'before'))).toEqual([
    ['slice', expect.stringMatching(/^Record .* not yet/)],
    ['after', { records: 2, files: [`${token}-1.txt`] }],
  ]);
});
