import Big from 'big.js';
import type { Json, JsonObject } from '../../json.ts';
import type { Session } from '../../mysql/session.ts';
import { type Lexicon, matchEnd, type Template, valuesOf } from '../sql/parameters.ts';
import { asSource } from '../sql/subject.ts';

export function lexiconFor(sqlMode: string): Lexicon {
  const escapes = !sqlMode.includes('NO_BACKSLASH_ESCAPES');
  const between = (quote: string, escaped: boolean): string =>
    escaped ? String.raw`${quote}(?:[^${quote}\\]|\\.)*${quote}` : `${quote}[^${quote}]*${quote}`;
  const spellings = [between("'", escapes), between('"', escapes && !sqlMode.includes('ANSI_QUOTES')), '`[^`]*`'];
  const quoted = new RegExp(spellings.join('|'), 'sy');
  return {
    quoted: (sql, at) => matchEnd(quoted, sql, at),
    comment: (sql, at) => matchEnd(/(#|--(?=\s|$))[^\n]*|\/\*.*?\*\//sy, sql, at),
  };
}

/** Gives the statement to run for one that `build` makes from a FROM item. */
export type Binder = (session: Session, build: (from: string) => string, overrides?: JsonObject) => Promise<string>;

/**
 * Values are bound to variables, and those to a statement that SQL's own PREPARE makes. Its rows come as text, like
 * any other's, and its parameters yield to a column's collation, which a variable would not.
 */
export function binderOf(template: Template, defaults: JsonObject): Binder {
  return async (session, build, overrides) => {
    const values = valuesOf(template.names, defaults, overrides);
    const bound: (string | null)[] = [];
    const placeholder = (value: Json): string => {
      if (Array.isArray(value)) return value.map(placeholder).join(', ') || 'select null from dual where false';
      const text = textOf(value);
      bound.push(text);
      if (text === null || typeof value === 'string' || typeof value === 'object') return '?';
      const places = text.split('.')[1]?.length ?? 0;
      const isSmall = places === 0 && BigInt.asIntN(64, BigInt(text)) === BigInt(text);
      return `cast(? as ${isSmall ? 'signed' : `decimal(65, ${Math.min(places, 30)})`})`;
    };
    const from = asSource(template.render((index) => placeholder(values[index] ?? null)));
    const statement = build(from);
    if (bound.length === 0) return statement;
    const variables = bound.map((_, index) => `@ferry_${index}`);
    await session.execute(`set @ferry = ?, ${variables.map((name) => `${name} = ?`).join(', ')}`, [
      statement,
      ...bound,
    ]);
    await session.query('prepare ferry from @ferry');
    const uses = statement.split(from).slice(1);
    return `execute ferry using ${uses.flatMap(() => variables).join(', ')}`;
  };
}

function textOf(value: Json): string | null {
  if (value === null || typeof value === 'string') return value;
  if (typeof value === 'object') return JSON.stringify(value);
  return new Big(`${typeof value === 'boolean' ? Number(value) : value}`).toFixed();
}
