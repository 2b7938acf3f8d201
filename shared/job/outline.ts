import { type Reference, referencesIn } from './references.ts';
import { activePeriod, type Schedule, type Timing, timingSchema } from './schedule.ts';
import { type Job, jobSchema } from './schema.ts';
import { shape } from './shape.ts';
import { describeMistakes, type JobFile, mistakeAt, refuse, scalarsOf } from './tree.ts';

/** What a deployment needs to know of a job, with no reference resolved. */
export interface Outline {
  schedule?: Schedule | undefined;
  timezone: string;
  /** Epoch milliseconds. */
  firstDate?: number | undefined;
  lastDate?: number | undefined;
  /** `backup.keep`, in milliseconds. */
  keep: number;
  sourceType: Job['source']['type'];
  destinationType: Job['destination']['type'];
  hooks?: string | undefined;
  references: Reference[];
  /** Every local path that a key names. */
  paths: string[];
  /** Where a secret is written out, as `file:line: key`. */
  literalSecrets: string[];
  /** All the settings, with no defaults, and with references as they are written. */
  settings: Record<string, unknown>;
}

const FIXED = { schedule: true, timezone: true, firstDate: true, lastDate: true, backup: true, hooks: true } as const;

export function outlineOf(file: JobFile): Outline {
  const { data, paths, literalSecrets } = shape(file, () => undefined);
  const uses = [...scalarsOf(file.tree)].flatMap(([scalar, path]) =>
    referencesIn(scalar, file.directory).map((reference) => ({ scalar, path, reference })),
  );
  const early = uses
    .filter(({ path }) => Object.hasOwn(FIXED, path[0] as string))
    .map(({ scalar, path }) =>
      mistakeAt(scalar, path, 'is fixed when the job is deployed, so it cannot be a reference.'),
    );
  if (early.length > 0) refuse(describeMistakes(file.file, early));
  const fixed = jobSchema.pick(FIXED).loose().parse(data);
  const { source, destination } = data as Pick<Job, 'source' | 'destination'>;
  return {
    schedule: fixed.schedule,
    timezone: fixed.timezone,
    ...activePeriod(fixed),
    keep: fixed.backup.keep,
    sourceType: source.type,
    destinationType: destination.type,
    hooks: fixed.hooks,
    references: [...new Map(uses.map(({ reference }) => [JSON.stringify(reference), reference])).values()],
    paths,
    literalSecrets: describeMistakes(file.file, literalSecrets),
    settings: data,
  };
}

/** Nothing if a reference stands for part of it. */
export function timingOf(file: JobFile): Timing | undefined {
  return timingSchema.safeParse(shape(file, () => undefined).data).data;
}
