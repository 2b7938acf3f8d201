import { readdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { jobStatus, loadJob, runJob } from '../../index.ts';
import { tempFolder } from '../support/temp.ts';

test('a job file is loaded, run and inspected from code', async () => {
  const folder = tempFolder();
  const [state, out] = [join(folder, 'state'), join(folder, 'out')];
  writeFileSync(join(folder, 'app.log'), 'one\ntwo\n');
  writeFileSync(
    join(folder, 'logs.yml'),
    'source: { type: file, path: app.log }\nfiles: { format: text }\ndestination: { type: directory, path: out }\n',
  );
  const job = await loadJob(join(folder, 'logs.yml'));
  expect((await jobStatus(job, { state })).position).toBeUndefined();
  expect(await runJob(job, { state })).toMatchObject({ exitCode: 0, delivered: { files: 1, records: 2 } });
  expect(readdirSync(out).map((name) => readFileSync(join(out, name), 'utf8'))).toEqual(['one\ntwo\n']);
  expect(await jobStatus(job, { state })).toMatchObject({
    position: expect.any(String),
    undelivered: { windows: 0 },
    problems: [],
  });
});

test('a job file that was renamed is refused, and sends nothing again', async () => {
  const folder = tempFolder();
  const [state, old, renamed] = ['state', 'logs.yml', 'renamed.yml'].map((name) => join(folder, name));
  writeFileSync(join(folder, 'app.log'), 'one\n');
  writeFileSync(old, 'source: { type: file, path: app.log }\ndestination: { type: directory, path: out }\n');
  await runJob(await loadJob(old), { state });
  renameSync(old, renamed);
  await expect(runJob(await loadJob(renamed), { state })).rejects.toThrow('looks like the job logs renamed');
  expect(readdirSync(join(folder, 'out'))).toHaveLength(1);
});
