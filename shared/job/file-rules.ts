import { join } from 'node:path';
import picomatch from 'picomatch';
import { extensionOf } from '../formats/settings.ts';
import { renderTemplate } from '../template.ts';
import { checkNames } from './names.ts';
import type { Job } from './schema.ts';

const POLL_MS = 2000;

type Checked = Omit<Job, 'name' | 'file'>;

/** Whether the glob would match the job's own files, and so export each line again at every poll. */
function readsOwnFiles({ source, destination, files }: Checked): boolean {
  if (source.type !== 'file' || destination.type !== 'directory' || checkNames(files).length > 0) return false;
  const sample = (template = ''): string =>
    renderTemplate(template, ({ name }) => (name === 'ext' ? extensionOf(files) : '1'));
  return picomatch.isMatch(join(destination.path, sample(files.folder), sample(files.name)), source.path);
}

/** Keys that only make sense with, or without, a file source. Paths start at the job. */
export function checkFileKeys(job: Checked): { path: string[]; message: string }[] {
  const { source, cursor, schedule, files } = job;
  const rules: [key: string, broken: unknown, message: string][] =
    source.type === 'file'
      ? [
          ['cursor', cursor, "A file source needs none: each file's offset is the cursor. Remove it."],
          [
            'source.path',
            readsOwnFiles(job),
            'This matches the files that the job writes. Narrow it, or change destination.path.',
          ],
          ['source.poll', schedule && source.poll, 'The schedule says when the job runs. Remove one of the two.'],
          ['source.slices', source.slices, 'A file source is cut by files.maxBytes and files.maxRecords. Remove it.'],
          ['source.parameters', Object.keys(source.parameters).length, 'A file source has no query. Remove it.'],
          [
            'source.origin',
            source.origin && source.format === 'text' && files.format === 'text',
            'files.format: text writes the line alone. Choose another format, such as jsonl or template.',
          ],
          ['files.empty', files.empty && !schedule, 'This would send a file at every poll. Give the job a schedule.'],
        ]
      : [
          ['files.maxAge', files.maxAge !== undefined, 'This is for a file source. Here the schedule decides.'],
          ['files.format', files.format === 'text', 'text is for a file source. Use template, with files.line.'],
        ];
  return rules.filter(([, broken]) => broken).map(([key, , message]) => ({ path: key.split('.'), message }));
}

/** A file source is polled where the job has no schedule. */
export function withPolling<T extends Checked>(job: T): T {
  if (job.source.type !== 'file' || job.schedule) return job;
  const rate = job.source.poll ?? POLL_MS;
  return { ...job, schedule: { text: `every ${rate / 1000}s`, rate } };
}
