import type { Job } from '../job/schema.ts';
import type { WindowHooks } from './hooks.ts';
import type { Records } from './records.ts';

export declare function openRecords(job: Job): Promise<Records>;

/** The job's window hooks; none, at no cost, for a job with no `hooks`. */
export declare function loadWindowHooks(job: Job): Promise<WindowHooks>;

/** Closes the connections that the job's hooks opened for look-ups. */
export declare function closeHooks(job: Job): Promise<void>;
