import { mkdir, mkdtemp } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { startDatabase } from './demo/database.ts';
import { type DemoPartner, startPartner } from './demo/partner.ts';
import { play } from './demo/story.ts';

/** Runs the real pipeline between two embedded servers, leaves the files in a temporary folder, and gives the exit code. */
export async function demo({ json }: { json?: boolean }): Promise<number> {
  const say = (line: string): void => {
    if (!json) console.log(line);
  };
  const folder = await mkdtemp(join(tmpdir(), 'ferry-demo-'));
  const incoming = join(folder, 'incoming');
  await mkdir(incoming);
  say("Starting an embedded PostgreSQL and a partner's SFTP server, both on loopback.");
  const database = await startDatabase();
  let partner: DemoPartner | undefined;
  try {
    partner = await startPartner(incoming);
    const outcome = await play({ database, partner, incoming, state: join(folder, 'state'), say });
    if (json) console.log(JSON.stringify(outcome, undefined, 2));
    return outcome.ok ? 0 : 1;
  } finally {
    await Promise.all([database.stop(), partner?.stop()]);
  }
}
