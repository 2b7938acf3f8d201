import bytes from 'bytes';
import { printable } from './print.ts';

export function size(count: number): string {
  return bytes.format(count, { decimalPlaces: 1, unitSeparator: ' ' }) ?? '';
}

/** The two largest units, such as `3h 20m`. */
export function span(millis: number): string {
  if (millis < 9950) return `${(Math.max(0, millis) / 1000).toFixed(1)}s`;
  const seconds = Math.round(millis / 1000);
  const parts = { d: seconds / 86_400, h: (seconds / 3600) % 24, m: (seconds / 60) % 60, s: seconds % 60 };
  const units = Object.entries(parts).map(([unit, value]) => `${Math.floor(value)}${unit}`);
  const first = units.findIndex((part) => !part.startsWith('0'));
  return units
    .slice(first, first + 2)
    .filter((part) => !part.startsWith('0'))
    .join(' ');
}

export function instant(time: number | string): string {
  return new Date(time).toISOString().replace(/\.\d+/, '');
}

export function ago(time: number | string): string {
  return `${instant(time)} (${span(Date.now() - new Date(time).getTime())} ago)`;
}

/** Pads cells into columns; those listed in `right` are aligned to the right. */
export function table(rows: string[][], right: number[] = []): string[] {
  const widthOf = (column: number): number => Math.max(...rows.map((row) => row[column]?.length ?? 0));
  return rows.map((row) => {
    const cells = row.map((cell, column) => cell[right.includes(column) ? 'padStart' : 'padEnd'](widthOf(column)));
    return `  ${cells.join('  ')}`.trimEnd();
  });
}

export function labelOf(job: string, table: string | undefined): string {
  return table === undefined ? job : `${job}/${printable(table)}`;
}
