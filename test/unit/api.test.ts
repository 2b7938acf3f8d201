import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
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
