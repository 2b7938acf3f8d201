import { FerryError } from '../errors.ts';
import { takeTurns } from '../turns.ts';

/** Where a rename overwrites, a check comes first. Taking turns by target keeps this process out of the gap between. */
export const inTurn = takeTurns();

export function nameTaken(place: string, path: string): FerryError {
  return new FerryError('refused', `${place} already has a file named ${path}, which was left as it is.`, {
    next: 'Have that file moved away. To keep later files apart, change files.name.',
  });
}
