import { type Batch, itemAt } from '../../batch.ts';
import { FerryError } from '../../errors.ts';
import type { Field } from '../source.ts';

const MAX_FIELDS = 10_000;
const MAX_DEPTH = 20;
const TYPES: Record<string, Field['type']> = { string: 'text', number: 'decimal', boolean: 'boolean' };

/** The leaves that these JSON records have, in the order in which they first appear. */
export async function fieldsIn(batches: AsyncIterable<Batch>): Promise<Field[]> {
  const leaves = new Map<string, { path: string[]; type: Field['type'] | undefined }>();
  const parents = new Set<string>();

  function visit(object: object, parent: string[], prefix: string): void {
    for (const [name, value] of Object.entries(object)) {
      const key = `${prefix}\0${name}`;
      if (typeof value === 'object' && value && !Array.isArray(value) && parent.length < MAX_DEPTH) {
        parents.add(key);
        visit(value, [...parent, name], key);
        continue;
      }
      const type = value === null ? undefined : (TYPES[typeof value] ?? 'json');
      const known = leaves.get(key);
      if (!known) leaves.set(key, { path: [...parent, name], type });
      else if (type && known.type !== type) known.type = known.type ? 'json' : type;
    }
  }

  for await (const { records } of batches) {
    for (let index = 0; index < records.ends.length; index++)
      visit(JSON.parse(itemAt(records, index).toString()), [], '');
    if (leaves.size > MAX_FIELDS) {
      throw new FerryError('refused', `The lines have more than ${MAX_FIELDS} different fields.`, {
        next: 'Send them as files.format: jsonl, with no columns.',
      });
    }
  }
  // A field that is an object in some records and a value in others is one column of JSON.
  const mixed = [...parents].filter((key) => leaves.get(key)?.type);
  return [...leaves]
    .filter(([key, { type }]) => (type || !parents.has(key)) && !mixed.some((one) => key.startsWith(`${one}\0`)))
    .map(([key, { path, type = 'json' }]) => ({ path, type: parents.has(key) ? 'json' : type }));
}
