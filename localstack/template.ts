import { readFileSync } from 'node:fs';
import { join } from 'node:path';

export interface Resource {
  Type: string;
  // biome-ignore lint/suspicious/noExplicitAny: each type of resource has properties of its own
  Properties: Record<string, any>;
}

export interface Account {
  id: string;
  region: string;
}

/** The resources of the template that `serverless package` wrote in a project, with references filled in. */
export function readResources(project: string, { id, region }: Account): Record<string, Resource> {
  const file = join(project, '.serverless/cloudformation-template-update-stack.json');
  const resources: Record<string, Resource> = JSON.parse(readFileSync(file, 'utf8')).Resources;
  const pseudo: Record<string, string> = { 'AWS::AccountId': id, 'AWS::Region': region, 'AWS::Partition': 'aws' };
  const nameOf = (name: string): string => {
    const { BucketName, QueueName, FunctionName } = resources[name]?.Properties ?? {};
    return pseudo[name] ?? fill(BucketName ?? QueueName ?? FunctionName ?? name);
  };
  const fill = <T>(value: T): T =>
    JSON.parse(JSON.stringify(value), (_, node) => {
      if (node?.Ref) return nameOf(node.Ref);
      if (node?.['Fn::Sub'])
        return node['Fn::Sub'].replace(/\$\{([\w:]+)\}/g, (_: string, name: string) => nameOf(name));
      const [target] = node?.['Fn::GetAtt'] ?? [];
      const service = resources[target]?.Type.split('::')[1]?.toLowerCase();
      return service ? `arn:aws:${service}:${region}:${id}:${nameOf(target)}` : node;
    });
  return fill(resources);
}

export function ofType(resources: Record<string, Resource>, type: string): Resource['Properties'][] {
  return Object.values(resources).flatMap(({ Type, Properties }) => (Type === type ? [Properties] : []));
}

/** The last part of an ARN. */
export const nameIn = (arn: string): string => arn.slice(arn.lastIndexOf(':') + 1);
