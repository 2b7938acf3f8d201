export interface SecretId {
  service: 'secretsmanager' | 'ssm';
  /** A name or an ARN, as the service takes it. */
  id: string;
  /** Only an ARN says. */
  region: string | undefined;
}

/** `ssm:NAME` and a parameter's ARN are in Parameter Store. Any other id is in Secrets Manager. */
export function parseSecretId(text: string): SecretId {
  const [, service, region] = /^arn:[^:]+:([^:]+):([^:]+):/.exec(text) ?? [];
  if (text.startsWith('ssm:')) return { service: 'ssm', id: text.slice('ssm:'.length), region };
  return { service: service === 'ssm' ? 'ssm' : 'secretsmanager', id: text, region };
}
