import { path } from '../job/values.ts';

/** The top-level keys that change records. */
export const recordKeys = {
  hooks: path().optional().describe('A TypeScript or JavaScript module, for what the other keys cannot say.'),
};
