import { expect, test } from 'vitest';
import { chooseTables } from '../../../shared/job/members.ts';

test("patterns leave out a row destination's own tables", () => {
  const found = ['ferry_streams', 'shop.ferry_waiting', 'ferry_routes', 'shop.orders'];
  expect(chooseTables([{ name: '*' }, { name: 'shop.*' }], found).chosen).toEqual(['ferry_routes', 'shop.orders']);
});
