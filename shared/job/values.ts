import bytes from 'bytes';
import parseDuration from 'parse-duration';
import { z } from 'zod';
import type { Json } from '../json.ts';

// The kinds of value that a job file holds. Every setting is built from these, so all are read in the same way.

export const text = (): z.ZodString => z.string().min(1);

/** Kept out of messages, and refused as a literal when packaging. */
export const secret = (): z.ZodString => text().meta({ secret: true });

/** A URL whose password, if any, is a secret. */
export const url = (): z.ZodString => text().meta({ url: true });

/** A local path; a relative one starts at the job file. */
export const path = (): z.ZodString => text().meta({ path: true });

export const integer = (min: number, max: number): z.ZodNumber => z.number().int().min(min).max(max);

export const flag = (): z.ZodBoolean => z.boolean();

export const json = (): z.ZodType<Json> => z.json();

/** Milliseconds. Give a default with `.prefault('30s')`. */
export const duration = (): z.ZodType<number, string> =>
  text()
    .transform((value) => parseDuration(value) ?? Number.NaN)
    .pipe(z.number().min(0));

/** Bytes. Give a default with `.prefault('10MB')`. */
export const size = (): z.ZodType<number, string> =>
  text()
    .transform((value) => bytes.parse(value) ?? Number.NaN)
    .pipe(z.number().min(1));
