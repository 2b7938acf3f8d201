import { beforeAll, describe, expect, it } from 'vitest';
import { type SftpServer, startSftp } from '../../servers/sftp.ts';
import { type Feed, insert, range, tableFeed, until } from './support.ts';

describe.each(['SIGINT', 'SIGTERM'] as const)('%s', (signal) => {
  let sftp: SftpServer;
  beforeAll(async () => {
    sftp = await startSftp();
    return () => sftp.stop();
  });

  it('stops a read and an upload with no file left over, and the next run takes up the rest', async () => {
    const { feed } = await tableFeed(20_000, { source: { maxRecordsPerSecond: 20 }, files: { maxRecords: 5000 } });
    await feed.sendTo(sftp, { maxBytesPerSecond: 1000 });
    async function stopWhen(check: () => boolean) {
      const run = feed.start('run');
      await until(check);
      run.child.kill(signal);
      expect(await run).toMatchObject({ code: 1, stderr: expect.stringContaining('The run was stopped.') });
      expect(feed.names()).toEqual([]);
    }
    await stopWhen(() => feed.staged('keys').length > 0);
    expect([feed.staged('staged'), feed.staged('keys')]).toEqual([[], []]);
    feed.change({ source: { maxRecordsPerSecond: undefined } });
    await stopWhen(() => feed.names().length > 0);
    expect(await feed.change({ destination: { maxBytesPerSecond: undefined } }).run()).toEqual(range(1, 20_000));
  });
});

/**
 * Makes the feed's staging folder behave as a disk of `bytes`: a write that does not fit fails with ENOSPC. Mounting a
 * small disk takes rights that a test cannot count on.
 */
function limitDisk(feed: Feed, bytes: number): Feed {
  return feed.preload(`
    const fs = require('fs'), { openSync, write, writeSync } = fs, staged = [], root = ${JSON.stringify(feed.state)};
    function used(path, seen = new Set()) {
      try {
        const stat = fs.statSync(path);
        if (stat.isDirectory()) return fs.readdirSync(path).reduce((sum, name) => sum + used(path + '/' + name, seen), 0);
        return seen.has(stat.ino) ? 0 : seen.add(stat.ino) && stat.size;
      } catch {
        return 0;
      }
    }
    fs.openSync = (path, ...rest) => {
      const file = openSync(path, ...rest);
      staged[file] = String(path).startsWith(root);
      return file;
    };
    function fitting(length) {
      const room = Math.min(${bytes} - used(root), length);
      if (room <= 0) throw Object.assign(new Error('ENOSPC: no space left on device, write'), { code: 'ENOSPC' });
      return room;
    }
    fs.writeSync = (file, buffer, offset, length, ...rest) =>
      writeSync(file, buffer, offset, staged[file] ? fitting(length) : length, ...rest);
    fs.write = (file, buffer, offset, length, position, done) => {
      if (!staged[file]) return write(file, buffer, offset, length, position, done);
      Promise.resolve().then(() => fs.writeSync(file, buffer, offset, length)).then((count) => done(null, count), done);
    };
    require('module').syncBuiltinESMExports();`);
}

describe('a full staging disk', () => {
  it('fails the run with the cause, publishes nothing partial, and loses nothing, wherever it fills', async () => {
    const { feed } = await tableFeed(2000, { files: { maxRecords: 500 } });
    for (const bytes of [0, 1500, 60_000]) {
      const { said } = await limitDisk(feed, bytes).exits(1, 'run');
      expect(said).toMatch(/The staging folder \.ferry is full.*\n.*Free some space/);
      expect([feed.names(), feed.staged('staged')]).toEqual([[], []]);
    }
    expect(await feed.preload('').run()).toEqual(range(1, 2000));
  });

  it('is freed by a lower backup.keep, though not one more byte can be written', async () => {
    const { db, feed } = await tableFeed(2000);
    await feed.run();
    await insert(db, 2001, 4000);
    await limitDisk(feed, 200_000).exits(1, 'run');
    await limitDisk(feed.change({ backup: { keep: '0d' } }), 100_000).exits(1, 'run');
    expect(feed.staged('backup')).toEqual([]);
    await limitDisk(feed, 200_000).run();
    expect(feed.ids()).toEqual(range(1, 4000));
  });

  it("is freed of a window's own backups, when the window is larger than the disk", async () => {
    const { feed } = await tableFeed(4000, { source: { slices: 4, connections: 1 } });
    await limitDisk(feed, 180_000).exits(1, 'run');
    feed.change({ backup: { keep: '0d' } });
    await until(async () => (await feed.start('run')).code === 0);
    expect(feed.ids()).toEqual(range(1, 4000));
  });

  it('is freed of what a killed read left behind', async () => {
    const { feed } = await tableFeed(30_000, { files: { maxRecords: 1000 } });
    const gate = feed.gate(30_000);
    const killed = feed.start('run');
    await gate.reached();
    killed.child.kill('SIGKILL');
    await killed;
    expect(feed.staged('staged').length).toBeGreaterThan(10);
    gate.open();
    expect(await limitDisk(feed, 2_500_000).run()).toEqual(range(1, 30_000));
    expect([feed.staged('staged').length, feed.staged('keys').length]).toEqual([0, 1]);
  });
});
