import { toFailure } from '../errors.ts';
import type { Finding } from '../finding.ts';

export const ok = (message: string): Finding => ({ level: 'ok', message });

export const warning = (message: string, next?: string): Finding => ({ level: 'warning', message, next });

export function failed(error: unknown, fallback?: string): Finding {
  const { message, next = fallback } = toFailure(error);
  return { level: 'failed', message, next };
}
