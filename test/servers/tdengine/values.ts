import Big from 'big.js';
import { fail, type Token } from './tokens.ts';

export interface Column {
  name: string;
  type: string;
  length: number;
  /** A decimal's digits and places. */
  digits?: [number, number];
  isKey?: boolean;
}

/** Whole numbers and times are `bigint`; bytes are hexadecimal text. */
export type Value = bigint | number | string | boolean | null;

export const FIXED_LENGTHS: Record<string, number> = {
  ...{ TIMESTAMP: 8, BOOL: 1, TINYINT: 1, SMALLINT: 2, INT: 4, BIGINT: 8, FLOAT: 4, DOUBLE: 8 },
  ...{ JSON: 4095, BLOB: 4_194_304 },
};
/** Version 2 names types by their place here. */
const OLD_TYPES =
  'NULL,BOOL,TINYINT,SMALLINT,INT,BIGINT,FLOAT,DOUBLE,VARCHAR,TIMESTAMP,NCHAR,TINYINT UNSIGNED,SMALLINT UNSIGNED,INT UNSIGNED,BIGINT UNSIGNED,JSON'.split(
    ',',
  );

export const typeName = ({ type, digits }: Column): string => (digits ? `DECIMAL(${digits.join(', ')})` : type);
export const oldTypeCode = ({ type }: Column): number => OLD_TYPES.indexOf(type);
export const nowIn = (places: number): bigint => BigInt(Date.now()) * 10n ** BigInt(places - 3);

function toTime({ kind, text }: Token, places: number): bigint {
  if (kind === 'word' && text === 'now') return nowIn(places);
  if (kind === 'number' && /^-?\d+$/.test(text) && BigInt.asIntN(64, BigInt(text)) === BigInt(text))
    return BigInt(text);
  const [, day, time, fraction = '', zone = 'Z'] = /^(.{10})[T ](.{8})(?:\.(\d+))?(Z|[-+].+)?$/.exec(text) ?? [];
  const millis = Date.parse(`${day}T${time}${zone}`);
  if (kind !== 'string' || Number.isNaN(millis)) fail(0x0216, `syntax error near '${text}' (invalid timestamp)`);
  // Digits beyond the database's precision are dropped without a word.
  return BigInt(millis / 1000) * 10n ** BigInt(places) + BigInt(fraction.padEnd(places, '0').slice(0, places));
}

function toWellKnownBinary(text: string): string {
  const [, shape = '', body = ''] = /^(point|linestring|polygon)\s*\((.*)\)$/is.exec(text) ?? [];
  const count = (n: number): Buffer => Buffer.from(Uint32Array.of(n).buffer);
  const point = (pair: string): Buffer => {
    const numbers = pair.trim().split(/\s+/).map(Number);
    if (numbers.length !== 2 || numbers.some(Number.isNaN)) fail(0x0216, 'syntax error (invalid geometry)');
    return Buffer.from(Float64Array.from(numbers).buffer);
  };
  const many = (items: Buffer[]): Buffer => Buffer.concat([count(items.length), ...items]);
  const line = (points: string): Buffer => many(points.split(',').map(point));
  const type = ['point', 'linestring', 'polygon'].indexOf(shape.toLowerCase()) + 1;
  const rings = (): Buffer => many(Array.from(body.matchAll(/\(([^()]*)\)/g), ([, ring]) => line(ring ?? '')));
  const data = type === 3 ? rings() : type === 2 ? line(body) : point(body);
  return Buffer.concat([Buffer.of(1), count(type), data]).toString('hex');
}

function toJsonTag(text: string): string | null {
  let value: unknown;
  try {
    value = JSON.parse(text.trim() || '{}');
  } catch {}
  const isNested = (member: unknown): boolean => typeof member === 'object' && member !== null;
  if (!isNested(value) || Array.isArray(value) || Object.values(value as object).some(isNested)) {
    fail(0x0216, 'syntax error (json error invalid value)');
  }
  const members = Object.entries(value as object).filter(([name]) => name !== '');
  if (members.some(([name]) => !/^[ -~]{1,256}$/.test(name))) fail(0x0216, 'syntax error (json key not validate)');
  return members.length === 0 ? null : JSON.stringify(Object.fromEntries(members));
}

/** `places` are the fraction digits of the database's times. */
export function toValue(token: Token, column: Column, places: number): Value {
  const { kind, text } = token;
  const { type, length, digits } = column;
  const invalid = (): never =>
    fail(0x0216, `syntax error near '${text.slice(0, 20)}' (invalid ${type.toLowerCase()} data)`);
  const within = <T>(value: T, size: number): T =>
    size > length ? fail(0x2653, `Value too long for column/tag: ${column.name}`) : value;
  if (kind === 'word' && text === 'null') return null;
  if (type === 'TIMESTAMP') return toTime(token, places);
  if (type === 'BOOL')
    return kind === 'number' ? Number(text) !== 0 : /^(true|false)$/.test(text) ? text === 'true' : invalid();
  if (['VARCHAR', 'NCHAR', 'VARBINARY', 'BLOB', 'GEOMETRY', 'JSON'].includes(type)) {
    if (kind !== 'string') invalid();
    // The parser's buffer holds one row, and quotes and escapes count. Only bytes bypass it.
    if (!['VARBINARY', 'BLOB'].includes(type) && (token.bytes ?? 0) >= 65_531)
      fail(0x0216, 'syntax error (too long string)');
    if (type === 'JSON') return within(toJsonTag(text), Buffer.byteLength(text));
    if (type === 'VARCHAR') return within(text, Buffer.byteLength(text));
    if (type === 'NCHAR') return within(text, Array.from(text).length);
    const isHex = text.startsWith('\\x');
    if (isHex && !/^\\x([\da-f]{2})+$/i.test(text)) invalid();
    const hex =
      type === 'GEOMETRY'
        ? toWellKnownBinary(text)
        : isHex
          ? text.slice(2).toLowerCase()
          : Buffer.from(text).toString('hex');
    return within(hex, hex.length / 2);
  }
  if (kind !== 'number') invalid();
  const isWhole = /^[-+]?\d+$/.test(text);
  if (digits) {
    const rounded = new Big(text).round(digits[1]);
    return rounded.abs().gte(`1e${digits[0] - digits[1]}`)
      ? fail(0x073a, 'Decimal value overflow')
      : rounded.toFixed(digits[1]);
  }
  if (type === 'FLOAT' || type === 'DOUBLE') {
    // A literal with no point or exponent is a BIGINT, and so has that range.
    const value = isWhole && Math.abs(Number(text)) > 2 ** 63 ? invalid() : Number(text);
    if (Math.abs(value) > (type === 'FLOAT' ? 3.4028234663852886e38 : Number.MAX_VALUE)) invalid();
    // C's strtod reports a range error for a subnormal number.
    if (value !== 0 && Math.abs(value) < 2 ** -1022) invalid();
    return type === 'FLOAT' ? Math.fround(value) : value;
  }
  const value = BigInt(isWhole ? text : Math.round(Number(text)));
  const held = type.endsWith('UNSIGNED') ? BigInt.asUintN(length * 8, value) : BigInt.asIntN(length * 8, value);
  return held === value ? value : fail(0x0216, `syntax error near '${text}' (${type.toLowerCase()} data overflow)`);
}

function timeText(ticks: bigint, places: number): string {
  const unit = 10n ** BigInt(places);
  const fraction = ((ticks % unit) + unit) % unit;
  const seconds = new Date(Number((ticks - fraction) / unit) * 1000).toISOString().slice(0, 19);
  return `${seconds}.${`${fraction}`.padStart(places, '0')}`;
}

/** `/rest/sqlt` gives times as numbers, and version 2's `/rest/sql` with no zone. */
export type Dialect = 'v3' | 'v2' | 'v2-numbers';

export function toJson(value: Value, { type }: Column, places: number, dialect: Dialect): string {
  if (value === null) return 'null';
  if (type === 'TIMESTAMP' && dialect !== 'v2-numbers') {
    const text = timeText(value as bigint, places);
    return dialect === 'v3' ? `"${text}Z"` : `"${text.replace('T', ' ')}"`;
  }
  if (type === 'BOOL' && dialect !== 'v3') return value ? '1' : '0';
  // Version 2's own HTTP service rounds floats, and escapes only quotes and backslashes.
  if (dialect !== 'v3' && typeof value === 'number') return value.toFixed(type === 'FLOAT' ? 5 : 9);
  if (dialect !== 'v3' && typeof value === 'string' && type !== 'JSON') return `"${value.replace(/["\\]/g, '\\$&')}"`;
  if (Object.is(value, -0)) return '-0';
  if (type === 'FLOAT') {
    for (let digits = 1; ; digits++) {
      const short = Number((value as number).toPrecision(digits));
      if (Math.fround(short) === value) return `${short}`;
    }
  }
  return typeof value === 'string' && type !== 'JSON' ? JSON.stringify(value) : `${value}`;
}
