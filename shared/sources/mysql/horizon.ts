import Big from 'big.js';
import type { Json } from '../../json.ts';
import type { Horizon, SourceOptions } from '../source.ts';
import { highest } from '../sql/relation.ts';
import { isSettledAt, type OpenTransaction, safeMark } from '../sql/safe-mark.ts';
import { windowEnd } from '../sql/window-end.ts';
import type { MysqlRelation } from './relation.ts';
import type { Look } from './transactions.ts';

export async function horizonOf(
  relation: MysqlRelation,
  options: SourceOptions,
  memo: Json | undefined,
): Promise<Horizon> {
  const { cursor, subject } = relation;
  const { transactions, server } = relation.database;
  if (!cursor || !subject.cursor) return {};

  function watch(kind: 'number' | 'timestamp', mark: string, first: Look): Promise<Horizon> {
    let look: Look | undefined;
    async function open(): Promise<OpenTransaction[]> {
      look = look ? await transactions.after(look) : first;
      return look.open.filter(({ schema }) => [null, server.database, subject.schema].includes(schema));
    }
    return safeMark({ kind, mark, now: first.now, open, slow: transactions.slow }, memo);
  }

  if (cursor.kind === 'number') {
    const found = await highest(relation, cursor);
    if (found === undefined) return {};
    const mark = new Big(found).toFixed();
    return isSettledAt(memo, mark) ? { to: mark, memo } : watch('number', mark, await transactions.fresh());
  }
  const look = await transactions.recent();
  const horizon = await watch('timestamp', look.now, look);
  return { ...horizon, to: horizon.to && windowEnd(horizon.to, subject, subject.cursor.scale, options) };
}
