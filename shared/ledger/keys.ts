/** Where everything lies in staging. Stored data depends on these names. */
export const stagingKeys = (job: string) => {
  const under = (area: string, window: number): string => `${area}/${job}/${String(window).padStart(9, '0')}/`;
  return {
    ledger: `ledger/${job}/`,
    head: `ledger/${job}/head.json`,
    runLease: `accounts/runs/${job}.json`,
    allStaged: `staged/${job}/`,
    window: (window: number): string => `${under('ledger', window)}window.json`,
    delivery: (window: number, slice: string): string => `${under('ledger', window)}delivery-${slice}.json`,
    commit: (window: number, slice: string): string => `${under('commits', window)}${slice}.json`,
    /** A window's folder in one of the areas. */
    folder: (area: Area, window: number): string => under(area, window),
  };
};

export type StagingKeys = ReturnType<typeof stagingKeys>;
export type Area = 'ledger' | 'commits' | 'staged' | 'keys' | 'backup' | 'quarantine';

/** The same blob's key in another area. */
export function keyIn(area: Area, key: string): string {
  return key.replace(/^[^/]+/, area);
}

export const LEDGERS = 'ledger/';

/** The job whose own head has this key. */
export function jobOfHead(key: string): string | undefined {
  return /^ledger\/([^/]+)\/head\.json$/.exec(key)?.[1];
}

export function windowOfKey(key: string): number {
  return Number(key.split('/').at(-2));
}

export function parseCommitKey(
  key: string,
): { type: 'upload'; job: string; window: number; slice: string } | undefined {
  const [, job, window, slice] = /^commits\/(.+)\/(\d+)\/([^/]+)\.json$/.exec(key) ?? [];
  return job && window && slice ? { type: 'upload', job, window: Number(window), slice } : undefined;
}
