import { parseTemplate, placeholdersOf } from '../template.ts';
import type { Charset } from './charset.ts';
import type { Cell, Column, Table } from './columns.ts';
import type { Format } from './format.ts';
import { padWithZeros } from './numbers.ts';
import type { ColumnSettings, Content } from './settings.ts';
import { lineEndOf, listedColumns, NUMBER_PATTERN, WIDTH } from './spellings.ts';

// Fixed width and the line template: formats with no quoting, where a line break would split the record.

function textOf(cell: Cell | undefined, column: Column, { nullValue = '' }: Content): string {
  const text = cell?.text ?? nullValue;
  return /[\r\n]/.test(text) ? column.refuse('holds a line break, which would split the record') : text;
}

function lineFormat(files: Content, { picker }: Table, parts: (() => string)[]): Format {
  return {
    after: lineEndOf(files),
    write(bytes, start, end, out): void {
      picker.read(bytes, start, end);
      let line = '';
      for (const part of parts) line += part();
      out.text(line);
    },
  };
}

export function fixedFormat(files: Content, table: Table, charset: Charset): Format {
  const parts = table.columns.map((column) => {
    const { width = 0, pad = ' ', align } = column.settings;
    const numeric = column.number || ['integer', 'decimal', 'float'].includes(column.field?.type ?? '');
    // Zeros to the right of a number would multiply it.
    const right = align ? align === 'right' : numeric || pad === '0';
    return (): string => {
      const text = textOf(column.cell(), column, files);
      const room = width - charset.measure(text);
      if (room < 0) column.refuse(`takes ${width - room} bytes in ${charset.name}, and its column is ${width} wide`);
      if (!right) return text + pad.repeat(room);
      return pad === '0' ? padWithZeros(text, text.length + room) : pad.repeat(room) + text;
    };
  });
  return lineFormat(files, table, parts);
}

/** The listed column of this title or field, or else the field as it stands. */
export function columnNamed(files: Content, name: string): ColumnSettings {
  const listed = listedColumns(files);
  return listed.find(({ title }) => title === name) ?? listed.find(({ field }) => field === name) ?? { field: name };
}

/** One column a placeholder. */
export function templateColumns(files: Content): ColumnSettings[] {
  return placeholdersOf(files.line ?? '').map(({ name, format }) => {
    const column = columnNamed(files, name);
    if (format === undefined) return column;
    if (WIDTH.test(format)) return { ...column, width: Number(format) };
    const isNumber = NUMBER_PATTERN.test(format);
    return { ...column, number: isNumber ? format : undefined, date: isNumber ? undefined : format };
  });
}

export function templateFormat(files: Content, table: Table): Format {
  const columns = table.columns.values();
  const parts = parseTemplate(files.line?.replace(/\n$/, '') ?? '').map((part) => {
    if (typeof part === 'string') {
      const literal = part.replace(/\r?\n/g, lineEndOf(files));
      return (): string => literal;
    }
    const column = columns.next().value as Column;
    const { width } = column.settings;
    return (): string => {
      const cell = column.cell();
      const text = textOf(cell, column, files);
      return width && cell ? padWithZeros(text, width) : text;
    };
  });
  return lineFormat(files, table, parts);
}

export const MESSAGE: ColumnSettings = { field: 'message' };

/** A log's text, from the record's `message`. Its line breaks are those of a joined record. */
export function messageFormat(files: Content, { picker, columns }: Table): Format {
  const [column, after] = [columns[0] as Column, lineEndOf(files)];
  return {
    after,
    write(bytes, start, end, out): void {
      picker.read(bytes, start, end);
      out.text((column.cell() ?? column.refuse('is missing')).text.replaceAll('\n', after));
    },
  };
}
