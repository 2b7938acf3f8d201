import Big from 'big.js';
import { branchesOf, choicesOf, type Form } from './form.ts';

const JSON_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,3})?$/;
// With no fraction, so that "1.000" is never taken for one.
const WHOLE_NUMBER = /^[-+]?(\d+|[1-9]\d{0,2}([,_ ]\d{3})+)(e\d+)?$/i;
const FLAGS: Record<string, boolean> = { true: true, yes: true, on: true, false: false, no: false, off: false };

export const INEXACT = Symbol('inexact');

/** Where any data may stand, an unquoted value is a number or a flag only if JSON would spell it so. */
export function readJson(text: string): unknown {
  if (/^(|~|null|Null|NULL)$/.test(text)) return null;
  if (/^(true|false)$/i.test(text)) return FLAGS[text.toLowerCase()];
  if (!JSON_NUMBER.test(text)) return text;
  const number = Number(text);
  if (/^-?\d+$/.test(text)) return Number.isSafeInteger(number) ? number : BigInt(text);
  return Number.isFinite(number) && new Big(text).eq(number) ? number : INEXACT;
}

/** Reads text as what the form expects. What does not fit stays text, for the schema to refuse. */
export function readScalar(text: string, quoted: boolean, form: Form): unknown {
  const word = text.trim().toLowerCase();
  const choice = choicesOf(form).find((one) => String(one).toLowerCase() === word);
  if (choice !== undefined) return choice;
  const types = branchesOf(form).map(({ type }) => type);
  if (branchesOf(form).some((branch) => branch.type === 'string' && choicesOf(branch).length === 0)) {
    // Where text will do, a number or flag is read as one only if that keeps its spelling.
    const value = quoted ? text : readJson(text);
    if (text === 'null' && value === null && types.includes('null')) return null;
    const type = Number.isInteger(value) && types.includes('integer') ? 'integer' : typeof value;
    return types.includes(type) && String(value) === text ? value : text;
  }
  if (types.includes('boolean') && Object.hasOwn(FLAGS, word)) return FLAGS[word];
  if (types.includes('integer') && WHOLE_NUMBER.test(word)) return Number(word.replace(/[,_ ]/g, ''));
  if (types.includes('number') && JSON_NUMBER.test(word)) return Number(word);
  return text;
}
