import fc from 'fast-check';
import { unzipSync } from 'fflate';
import { expect, test } from 'vitest';
import { writeFiles } from '../../support/output.ts';

const text = fc.string({
  unit: fc.constantFrom(...'a0- _x&<>"\\\n\t中😀é\u00a0\u2003\u3000\ufeff\uffff'),
  maxLength: 5,
});
const fields = { a: 'text', long_name: 'text' } as const;
const columns = [
  { field: 'a', width: 9 },
  { field: 'long_name', width: 12, align: 'right', pad: '*' },
];
const escaped = (value: string) =>
  value.replace(/./gs, (one) => `\\u${one.charCodeAt(0).toString(16).padStart(4, '0')}`);

// Text with no escape in it is copied as bytes, and all other text is decoded.
test.each([
  { format: 'template', line: '{a}|{long_name}|{a:4}' },
  { format: 'fixed', columns },
  { format: 'fixed', columns, encoding: 'gb18030' },
  { format: 'xlsx' },
])('a value gives the same bytes however its JSON spells it: %j', async (files) => {
  const written = async (records) => {
    const { bytes, quarantine } = await writeFiles(files, records, { fields, job: { onBadRecord: 'quarantine' } });
    const content = files.format === 'xlsx' ? unzipSync(bytes)['xl/worksheets/sheet1.xml'] : bytes;
    return [Buffer.from(content).toString('hex'), quarantine.map(({ key, reason }) => [key, reason])];
  };
  const pairs = fc.sample(fc.tuple(text, text), { seed: 5, numRuns: 2000 });
  const plain = await written(pairs.map(([a, b]) => ({ a, long_name: b })));
  expect(plain).toEqual(await written(pairs.map(([a, b]) => `{"a":"${escaped(a)}","long_name":"${escaped(b)}"}`)));
  expect(plain[1].length).toBeLessThan(1900);
});
