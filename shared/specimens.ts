const specimens = new Map<unknown, object>();

/**
 * Keeps one object of a short-lived class alive. A full collection that finds none forgets the class's layout, and
 * with it all optimised code that uses the class. While records stream, that would happen several times a second.
 */
export function keepSpecimen(object: object): void {
  specimens.set(object.constructor, object);
}
