import { createHash } from 'node:crypto';
import ssh2 from 'ssh2';

const TRADES = 2500;

/** Fixed ids make a second run change nothing. */
export async function fillSampleIndex(url: string, index = 'trades'): Promise<void> {
  const lines = Array.from({ length: TRADES }, (_, id) => {
    const collected_at = new Date(Date.UTC(2026, 0, 1, 0, 0, id)).toISOString();
    const trade = { id, account: `A${id % 97}`, kind: id % 3 ? 'buy' : 'sell', quantity: 1 + (id % 50), collected_at };
    return `{"index":{"_id":"${id}"}}\n${JSON.stringify(trade)}\n`;
  });
  const answer = await fetch(`${url}/${index}/_bulk?refresh=true&filter_path=errors,error`, {
    method: 'POST',
    headers: { 'content-type': 'application/x-ndjson' },
    body: lines.join(''),
  });
  const text = await answer.text();
  if (JSON.parse(text).errors !== false) throw new Error(`${url} refused the sample data: ${text}`);
}

/** The fingerprint of an SSH server on this machine. The container makes its own key, so none is in the repository. */
export function readHostKey(port: number): Promise<string> {
  return new Promise((resolve, reject) => {
    const hostVerifier = (key: Buffer): boolean => {
      resolve(`SHA256:${createHash('sha256').update(key).digest('base64').replace(/=+$/, '')}`);
      return false;
    };
    new ssh2.Client().on('error', reject).connect({ host: '127.0.0.1', port, username: 'nobody', hostVerifier });
  });
}
