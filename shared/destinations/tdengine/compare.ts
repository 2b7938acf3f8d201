import { quoteText } from '../../tdengine/client.ts';
import { CHILD_NAME } from '../../tdengine/columns.ts';
import { textOf } from '../../tdengine/reply.ts';
import { selectList } from '../../tdengine/schema.ts';
import { type Load, nameRecord } from './load.ts';

const NAMES_PER_QUERY = 2000;

/** Reads back the span of time and the child tables that the points lie in. */
export async function findDifferences({ target, points }: Load): Promise<string[]> {
  const { client, columns, name, isSuper } = target;
  const unseen = new Map(points);
  const times = BigInt64Array.from(points.values(), ({ literals }) => BigInt(literals[0] as string)).sort();
  const tables = [...new Set(Array.from(points.values(), ({ table }) => table))];
  const time = client.quote(columns[0]?.name ?? '');
  const select = `select ${selectList(client, [...columns, CHILD_NAME])} from ${client.table(name)}`;
  const read = target.reader(0);
  const differences: string[] = [];
  for (let start = 0; start < tables.length; start += NAMES_PER_QUERY) {
    const names = tables.slice(start, start + NAMES_PER_QUERY).map(quoteText);
    const where = `where ${time} >= ${times[0]} and ${time} <= ${times.at(-1)}`;
    for await (const rows of client.stream(`${select} ${where}${isSuper ? ` and tbname in (${names})` : ''}`)) {
      for (const row of rows) {
        const literals = read(row);
        const id = target.identify({ table: textOf(row.at(-1)), literals });
        const wanted = unseen.get(id);
        if (!wanted) continue;
        unseen.delete(id);
        const differing = columns.filter((_, place) => (wanted.literals[place] ?? literals[place]) !== literals[place]);
        const list = differing.map((column) => column.name).join(', ');
        if (list) differences.push(`Point ${nameRecord(target, wanted.members)} of "${name}" differs in ${list}.`);
      }
    }
  }
  const lacking = Array.from(unseen.values(), ({ members }) => `"${name}" lacks point ${nameRecord(target, members)}.`);
  return [...differences, ...lacking];
}
