import { ByteWriter, ParquetWriter, type SchemaElement } from 'hyparquet-writer';
import type { Table } from './columns.ts';
import type { Format } from './format.ts';
import { type ParquetType, parquetType } from './parquet-types.ts';
import { through } from './through.ts';

/** A row group is held in memory, at several times this size. */
const GROUP_BYTES = 2 * 1024 * 1024;
const GROUP_ROWS = 100_000;

interface ParquetColumn extends ParquetType {
  name: string;
}

/** Each chunk holds whole rows, as JSON arrays that each end in a comma. */
async function* toParquet(chunks: AsyncIterable<Buffer>, columns: ParquetColumn[]): AsyncIterable<Uint8Array> {
  const schema: SchemaElement[] = [
    { name: 'root', num_children: columns.length },
    ...columns.map(({ name, element }): SchemaElement => ({ ...element, name, repetition_type: 'OPTIONAL' })),
  ];
  const writer = new ByteWriter();
  const parquet = new ParquetWriter({ writer, schema, createdBy: 'ferry' });
  let rows: unknown[][] = [];
  let held = 0;

  async function writeGroup(): Promise<void> {
    const columnData = columns.map(({ name, unpack }, index) => ({
      name,
      offsetIndex: false,
      data: rows.map((row) => (unpack && row[index] !== null ? unpack(row[index] as string) : row[index])),
    }));
    await parquet.write({ columnData, rowGroupSize: rows.length });
    rows = [];
    held = 0;
  }

  function takeBytes(): Uint8Array {
    const bytes = new Uint8Array(writer.getBuffer());
    writer.index = 0;
    return bytes;
  }

  for await (const chunk of chunks) {
    for (const row of JSON.parse(`[${chunk.toString('utf8', 0, chunk.length - 1)}]`)) rows.push(row);
    held += chunk.length;
    if (held < GROUP_BYTES && rows.length < GROUP_ROWS) continue;
    await writeGroup();
    yield takeBytes();
  }
  if (rows.length > 0) await writeGroup();
  await parquet.finish();
  yield takeBytes();
}

/** Values are checked row by row, so that one bad record never spoils a row group. */
export function parquetFormat({ picker, columns }: Table): Format {
  const typed = columns.map((column) => ({ column, name: column.title, ...parquetType(column) }));
  // Readers refuse a file with no column, which an empty window of a source with no fields would give.
  const stored = typed.length > 0 ? typed : [{ name: 'empty', element: { type: 'BOOLEAN' as const }, pack: Boolean }];
  return {
    after: ',',
    write(bytes, start, end, out): void {
      picker.read(bytes, start, end);
      const row = typed.map(({ column, pack }) => {
        const cell = column.cell();
        return cell ? pack(cell) : null;
      });
      out.text(JSON.stringify(row));
    },
    container: (next) => through(next, (chunks) => toParquet(chunks, stored)),
  };
}
