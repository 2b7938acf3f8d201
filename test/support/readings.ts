import { searchRequest } from '../servers/opensearch.ts';

/** The documents of the example `readings`: one in five has no hour, and one in ten a routing of its own. */
export function reading(n: number, Year = 2000 + (n % 25)): Record<string, unknown> {
  const hour = n % 5 === 0 ? {} : { Hour: n % 24 };
  return {
    n,
    Year,
    Mon: 1 + (n % 12),
    Day: 1 + (n % 28),
    ...hour,
    station: `Zürich-${n % 97}`,
    level: (n % 999) + 0.5,
  };
}

export const routingOf = (n: number): string | undefined => (n % 10 === 0 ? `site-${n % 7}` : undefined);

export function takenAt({ Year, Mon, Day, Hour = 0 }: Record<string, unknown>): string {
  return new Date(Date.UTC(Number(Year), Number(Mon) - 1, Number(Day), Number(Hour))).toISOString().replace('.000', '');
}

/** Creates the index at this address, with ids 0 to `count - 1`. */
export async function loadReadings(
  index: string,
  count: number,
  spell = (n: number) => JSON.stringify(reading(n)),
): Promise<void> {
  const properties = { station: { type: 'keyword' }, level: { type: 'float' } };
  await searchRequest(index, 'PUT', {
    settings: { number_of_shards: 3, number_of_replicas: 0 },
    mappings: { properties },
  });
  for (let first = 0; first < count; first += 20_000) {
    let body = '';
    for (let n = first; n < Math.min(count, first + 20_000); n++)
      body += `${JSON.stringify({ index: { _id: String(n), routing: routingOf(n) } })}\n${spell(n)}\n`;
    const { errors } = await searchRequest<{ errors: boolean }>(`${index}/_bulk?filter_path=errors`, 'POST', body);
    if (errors) throw new Error(`A document was refused by ${index}.`);
  }
  await searchRequest(`${index}/_refresh`, 'POST');
}
