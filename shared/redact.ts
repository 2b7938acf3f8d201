const secrets = new Set<string>();

/** Keeps a value out of every message that passes through `redact`. */
export function markSecret(value: string): void {
  if (value) secrets.add(value);
}

export function redact(text: string): string {
  let clean = text.replace(/(\w+:\/\/[^\s/:@]*:)\S+@/g, '$1***@');
  for (const secret of secrets) clean = clean.replaceAll(secret, '***');
  return clean;
}
