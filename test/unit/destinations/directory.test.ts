import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { chunks, connect, fileDestinationSuite, peekIn } from '../../suites/file-destination.ts';
import { tempFolder } from '../../support/temp.ts';

fileDestinationSuite('directory', async () => {
  const path = join(tempFolder(), 'not-yet-there');
  return { settings: { type: 'directory', path }, peek: peekIn(path) };
});

test('a full disk is a refusal that names the cause', async () => {
  const path = tempFolder();
  symlinkSync('/dev/full', join(path, 'full'));
  const session = await connect({ type: 'directory', path });
  await expect(session.write('full', chunks('x'), 'a')).rejects.toMatchObject({
    kind: 'refused',
    message: expect.stringContaining('no space left'),
  });
});
