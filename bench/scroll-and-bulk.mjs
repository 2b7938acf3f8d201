// The loop that a user would write in place of the example `readings`. Arguments: the server's address and the index.
const [server, index] = process.argv.slice(2);

async function post(path, body) {
  const response = await fetch(`${server}/${path}`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: typeof body === 'string' ? body : JSON.stringify(body),
  });
  const reply = await response.json();
  if (!response.ok || reply.errors) throw new Error(`${path} failed with ${response.status}.`);
  return reply;
}

const pad = (part) => String(part).padStart(2, '0');
const query = { bool: { must_not: { exists: { field: 'takenAt' } } } };
let page = await post(`${index}/_search?scroll=5m`, { size: 5000, sort: ['_doc'], query });
while (page.hits.hits.length > 0) {
  const lines = page.hits.hits.map(({ _id, _routing: routing, _source: { Year, Mon, Day, Hour = 0 } }) => {
    const doc = { takenAt: `${Year}-${pad(Mon)}-${pad(Day)}T${pad(Hour)}:00:00Z` };
    return `${JSON.stringify({ update: { _id, routing } })}\n${JSON.stringify({ doc })}\n`;
  });
  await post(`${index}/_bulk`, lines.join(''));
  page = await post('_search/scroll', { scroll: '5m', scroll_id: page._scroll_id });
}
await post(`${index}/_refresh`);
