const HERE = 'us-east-1:123456789012';

function s3Needs({ method, bucket, key, query, headers, text }) {
  const object = (name, inBucket = bucket) => `arn:aws:s3:::${inBucket}/${name}`;
  const listing = ['s3:ListBucket', `arn:aws:s3:::${bucket}`];
  if (query.has('delete'))
    return Array.from(text.matchAll(/<Key>(.*?)<\/Key>/g), ([, name]) => ['s3:DeleteObject', object(name)]);
  if (!key) return [query.has('list-type') || method === 'HEAD' ? listing : [`s3:unknown ${method}`, '']];
  if (method === 'DELETE')
    return [[query.has('uploadId') ? 's3:AbortMultipartUpload' : 's3:DeleteObject', object(key)]];
  if (method === 'GET' && query.has('uploadId')) return [['s3:ListMultipartUploadParts', object(key)]];
  // Any read may meet a missing key, which is a 403 unless the role may list the bucket.
  if (method === 'GET' || method === 'HEAD') return [['s3:GetObject', object(key)], listing];
  const source = headers['x-amz-copy-source'];
  return [
    ['s3:PutObject', object(key)],
    ...(headers['if-match'] ? [['s3:GetObject', object(key)]] : []),
    ...(source ? [['s3:GetObject', `arn:aws:s3:::${decodeURIComponent(source)}`], listing] : []),
  ];
}

/** The IAM actions and resources that a call needs, by AWS's documentation. moto checks none of them. */
export function needsOf(call) {
  if (call.service === 's3') return s3Needs(call);
  const { QueueUrl, QueueName, SecretId, Name } = JSON.parse(call.text);
  const resource = {
    sqs: QueueName ?? QueueUrl?.split('/').at(-1),
    secretsmanager: `secret:${SecretId}-a1B2c3`,
    ssm: `parameter/${Name?.replace(/^\//, '')}`,
  }[call.service];
  return [[`${call.service}:${call.operation.replace(/Batch$/, '')}`, `arn:aws:${call.service}:${HERE}:${resource}`]];
}

const matches = (pattern, text) =>
  new RegExp(
    `^${pattern
      .replace(/[.+^${}()|[\]\\]/g, '\\$&')
      .replaceAll('*', '.*')
      .replaceAll('?', '.')}$`,
  ).test(text);

/** Whether the role that the template gives a step's function allows an action. A condition counts as a no. */
export function allows(resources, step, [action, resource]) {
  const { Role } = Object.values(resources).find(
    ({ Type, Properties }) => Type === 'AWS::Lambda::Function' && Properties.FunctionName.endsWith(step),
  ).Properties;
  return resources[Role.split(':').at(-1)].Properties.Policies.flatMap(
    ({ PolicyDocument }) => PolicyDocument.Statement,
  ).some(
    ({ Effect, Action, Resource, Condition }) =>
      Effect === 'Allow' &&
      !Condition &&
      [Action].flat().includes(action) &&
      [Resource].flat().some((pattern) => matches(pattern, resource)),
  );
}
