import type { Job } from './schema.ts';

/** A job file that is read and checked as far as it can be without resolving its references. */
export interface JobFile {
  name: string;
  file: string;
}

/** Looks up `${secret:ID}`. The host decides where, and how long a value is cached. */
export type SecretReader = (id: string) => Promise<string>;

/** `path` is a job file or a folder of them. Throws one `usage` error that lists every mistake. */
export declare function loadJobFiles(path: string): Promise<JobFile[]>;

export declare function resolveJob(file: JobFile, readSecret: SecretReader): Promise<Job>;

/** Checks a job that is given as data, as a job file holds it. */
export declare function defineJob(name: string, settings: unknown): Job;
