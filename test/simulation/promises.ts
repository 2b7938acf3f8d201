import assert from 'node:assert/strict';

/** Throws unless the partner got every record once, in whole files, and the ledger is at rest. */
export function checkPromises(simulation, status) {
  const { job, partner, written, deleted, store, met } = simulation;
  assert.deepEqual(simulation.crashes, []);
  const names = partner.published.map(({ name }) => name);
  assert.equal(new Set(names).size, names.length, `a file was published twice: ${names}`);

  const data = partner.published
    .filter(({ name }) => name.endsWith('.jsonl'))
    .map(({ name, text }) => {
      assert.ok(text.endsWith('\n') || (text === '' && job.files.empty), `${name} is partial`);
      const [window, seq] = name.match(/\d+/g).map(Number);
      return {
        name,
        window,
        seq,
        rows: text
          .split('\n')
          .slice(0, -1)
          .map((line) => JSON.parse(line)),
      };
    });
  const ids = data.flatMap(({ rows }) => rows.map(({ id }) => id));
  assert.equal(new Set(ids).size, ids.length, `a record arrived twice: ${ids}`);
  assert.deepEqual(
    [...written].filter((id) => !deleted.has(id) && !ids.includes(id)),
    [],
    'records were lost',
  );

  for (const window of new Set(data.map((file) => file.window))) {
    const files = data.filter((file) => file.window === window);
    const numbers = files.map(({ seq }) => seq);
    const inOrder = job.files.order === 'cursor' ? numbers : numbers.toSorted((a, b) => a - b);
    assert.deepEqual(
      inOrder,
      numbers.map((_, index) => index + 1),
      `the numbers of window ${window}`,
    );
    const cursors = files.flatMap(({ rows }) => rows.map(({ at }) => at));
    if (job.files.order === 'cursor')
      assert.deepEqual(
        cursors,
        cursors.toSorted((a, b) => a - b),
      );
    for (const { name } of files) {
      const follower = job.files.doneMarker ? `${window}.done` : job.files.checksum && `${name}.md5`;
      if (follower) assert.ok(names.indexOf(follower) > names.indexOf(name), `${follower} must follow ${name}`);
    }
  }

  assert.deepEqual(
    status.problems.filter(({ about }) => about !== 'unconfirmed'),
    [],
  );
  assert.equal(status.undelivered.windows, 0);
  if (!partner.takesAtOnce && !partner.blind) assert.equal(status.unconfirmedFiles, 0);
  if (status.unconfirmedFiles === 0) assert.deepEqual(store.keys('staged/'), [], 'staged files were left');
  // A worker that outlives its lease can hold a connection, and leave a temporary file, that nobody knows of.
  if (![...met.keys()].some((fault) => fault.startsWith('freeze'))) {
    assert.ok(simulation.mostSessions <= job.destination.connections, 'too many connections');
    assert.deepEqual(
      [...partner.files.keys()].filter((name) => name.endsWith('.part')),
      [],
      'temporary files were left',
    );
  }
}
