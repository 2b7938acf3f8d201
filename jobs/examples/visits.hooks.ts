import { readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import type { Hooks } from 'ferry';
import { type CityResponse, Reader } from 'maxmind';

let cities: Reader<CityResponse> | undefined;

export default {
  record({ ip, ...visit }, { asset }) {
    cities ??= new Reader(readFileSync(asset('cities')));
    const place = ip && isIP(ip) ? cities.get(ip) : null;
    return { ...visit, country: place?.country?.iso_code ?? null, region: place?.subdivisions?.[0]?.names.en ?? null };
  },
} satisfies Hooks<{ ip?: string }>;
