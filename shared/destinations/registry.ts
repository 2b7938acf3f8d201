import { z } from 'zod';
import { path } from '../job/values.ts';
import type { FileDestination } from './destination.ts';
import { commonDestinationKeys } from './settings.ts';

export const destinationSettings = z.discriminatedUnion('type', [
  z.strictObject({ type: z.literal('directory'), path: path(), ...commonDestinationKeys }),
]);
export type DestinationSettings = z.output<typeof destinationSettings>;

/** An adapter and its driver load only when a job uses them. */
export async function openDestination(settings: DestinationSettings): Promise<FileDestination> {
  switch (settings.type) {
    case 'directory':
      return (await import('./directory/index.ts')).openDirectory(settings);
  }
}
