import type { Sink } from '../sql/sink.ts';
import { copyBytes } from '../sql/spell-text.ts';

// From PostgreSQL's binary forms to text. With `json`, whatever is not a JSON number gets quotes.

const ZERO = 0x30;
const MICROS_PER_DAY = 86_400_000_000;

/** Exactly `width` digits of a number below 2^31. The caller has reserved the room. */
function digits(out: Sink, value: number, width: number): void {
  const { bytes, at } = out;
  for (let i = at + width - 1, rest = value | 0; i >= at; i--) {
    const next = (rest / 10) | 0;
    bytes[i] = ZERO + rest - next * 10;
    rest = next;
  }
  out.at = at + width;
}

function widthOf(value: number): number {
  let width = 1;
  for (let limit = 10; value >= limit; limit *= 10) width++;
  return width;
}

function word(out: Sink, text: string, json: boolean): void {
  out.ascii(json ? `"${text}"` : text);
}

export function integer(out: Sink, input: DataView, start: number, size: number): void {
  const low = size === 2 ? input.getInt16(start) : input.getInt32(start + size - 4);
  const high = size === 8 ? input.getInt32(start) : low >> 31;
  if (high === 0 && low >= 0) {
    out.reserve(10);
    digits(out, low, widthOf(low));
  } else out.ascii(`${size === 8 ? input.getBigInt64(start) : low}`);
}

/** The server's text of a float, which is a JSON number unless it is NaN or an infinity. */
export function float(out: Sink, input: DataView, start: number, end: number, json: boolean): void {
  const quoted = json && input.getUint8(end - 1) > ZERO + 9;
  if (quoted) out.byte(0x22);
  copyBytes(out, input, start, end);
  if (quoted) out.byte(0x22);
}

/** Four 16-bit fields (count, weight of the first group, sign, decimal places), then groups of four digits. */
export function decimal(out: Sink, input: DataView, start: number, json: boolean): void {
  const count = input.getUint16(start);
  const weight = input.getInt16(start + 2);
  const sign = input.getUint16(start + 4);
  const places = input.getUint16(start + 6);
  if (sign >= 0xc000) {
    word(out, sign === 0xc000 ? 'NaN' : sign === 0xd000 ? 'Infinity' : '-Infinity', json);
    return;
  }
  out.reserve(4 * Math.max(weight, 0) + places + 12);
  if (sign !== 0) out.byte(0x2d);
  const first = weight < 0 ? 0 : groupAt(input, start, count, 0);
  digits(out, first, widthOf(first));
  for (let i = 1; i <= weight; i++) digits(out, groupAt(input, start, count, i), 4);
  if (places === 0) return;
  out.byte(0x2e);
  const end = out.at + places;
  for (let i = weight + 1; out.at < end; i++) digits(out, groupAt(input, start, count, i), 4);
  out.at = end;
}

const groupAt = (input: DataView, start: number, count: number, index: number): number =>
  index >= 0 && index < count ? input.getUint16(start + 8 + 2 * index) : 0;

/** Days since 2000. */
export function date(out: Sink, input: DataView, start: number, json: boolean): void {
  const days = input.getInt32(start);
  if (days === 0x7fffffff || days === -0x80000000) {
    word(out, days > 0 ? 'infinity' : '-infinity', json);
    return;
  }
  out.reserve(20);
  if (json) out.byte(0x22);
  calendarDay(out, days);
  if (json) out.byte(0x22);
}

/** Microseconds since 2000. */
export function timestamp(out: Sink, input: DataView, start: number, zoned: boolean, json: boolean): void {
  const high = input.getInt32(start);
  let days: number;
  let micros: number;
  if (Math.abs(high) < 1 << 20) {
    const total = high * 2 ** 32 + input.getUint32(start + 4);
    days = Math.floor(total / MICROS_PER_DAY);
    micros = total - days * MICROS_PER_DAY;
  } else {
    const total = input.getBigInt64(start);
    if (total === 2n ** 63n - 1n || total === -(2n ** 63n)) {
      word(out, high > 0 ? 'infinity' : '-infinity', json);
      return;
    }
    micros = (Number(total % BigInt(MICROS_PER_DAY)) + MICROS_PER_DAY) % MICROS_PER_DAY;
    days = Number((total - BigInt(micros)) / BigInt(MICROS_PER_DAY));
  }
  out.reserve(36);
  const { bytes } = out;
  if (json) bytes[out.at++] = 0x22;
  calendarDay(out, days);
  const seconds = (micros / 1e6) | 0;
  pair(out, 0x54, (seconds / 3600) | 0);
  pair(out, 0x3a, ((seconds / 60) | 0) % 60);
  pair(out, 0x3a, seconds % 60);
  if (micros !== seconds * 1e6) {
    bytes[out.at++] = 0x2e;
    digits(out, micros - seconds * 1e6, 6);
    while (bytes[out.at - 1] === ZERO) out.at--;
  }
  if (zoned) bytes[out.at++] = 0x5a;
  if (json) bytes[out.at++] = 0x22;
}

/** A separator and two digits. */
function pair(out: Sink, separator: number, value: number): void {
  const { bytes, at } = out;
  bytes[at] = separator;
  bytes[at + 1] = ZERO + ((value / 10) | 0);
  bytes[at + 2] = ZERO + (value % 10);
  out.at = at + 3;
}

/** The Gregorian calendar repeats every 400 years. Counting years from March puts the leap day last. */
function calendarDay(out: Sink, daysSince2000: number): void {
  const era = Math.floor((daysSince2000 - 60) / 146_097);
  const day = (daysSince2000 - 60 - era * 146_097) | 0;
  const years = ((day - ((day / 1460) | 0) + ((day / 36_524) | 0) - ((day / 146_096) | 0)) / 365) | 0;
  const dayOfYear = day - (365 * years + (years >> 2) - ((years / 100) | 0));
  const months = ((5 * dayOfYear + 2) / 153) | 0;
  const year = 2000 + era * 400 + years + (months < 10 ? 0 : 1);
  if (year >= 0 && year <= 9999) digits(out, year, 4);
  else out.ascii(`${year < 0 ? '-' : '+'}${`${Math.abs(year)}`.padStart(6, '0')}`);
  pair(out, 0x2d, months < 10 ? months + 3 : months - 9);
  pair(out, 0x2d, dayOfYear - (((153 * months + 2) / 5) | 0) + 1);
}
