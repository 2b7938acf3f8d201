import { FerryError } from '../errors.ts';

const turns = new Map<string, Promise<unknown>>();

/** Where a rename overwrites, a check comes first. Taking turns by target keeps this process out of the gap between. */
export function inTurn<T>(target: string, work: () => Promise<T>): Promise<T> {
  const turn = (turns.get(target) ?? Promise.resolve()).then(work, work).finally(() => {
    if (turns.get(target) === turn) turns.delete(target);
  });
  turns.set(target, turn);
  return turn;
}

export function nameTaken(place: string, path: string): FerryError {
  return new FerryError('refused', `${place} already has a file named ${path}, which was left as it is.`, {
    next: 'Have that file moved away, or change files.name.',
  });
}
