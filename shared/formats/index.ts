import type { Job } from '../job/schema.ts';
import type { Description } from '../sources/source.ts';
import type { Output } from './output.ts';

export declare function openOutput(job: Job, source: Description): Promise<Output>;
