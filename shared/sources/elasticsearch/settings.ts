import { z } from 'zod';
import { messageOf } from '../../errors.ts';
import { integer, json, text } from '../../job/values.ts';
import { checkConnection, connectionKeys } from '../../search/settings.ts';
import { commonSourceKeys } from '../settings.ts';
import { parseIndexNames } from './names.ts';

export const elasticsearchSettings = z
  .strictObject({
    type: z.literal('elasticsearch').describe('Also serves OpenSearch.'),
    ...connectionKeys,
    index: z
      .union([text(), z.array(text()).min(1)])
      .superRefine((index, context) => {
        try {
          parseIndexNames(index);
        } catch (error) {
          context.addIssue({ code: 'custom', message: messageOf(error) });
        }
      })
      .describe('An index, alias, data stream, pattern or dated name such as trades-{date:yyyy.MM.dd}, or a list.'),
    query: z
      .record(text(), json())
      .refine((query) => Object.keys(query).length <= 1 && !('query' in query), {
        message: 'Give one query clause, such as { term: { kind: sell } }. Join several with bool.',
      })
      .optional()
      .describe('A Query DSL clause. A value "{{name}}" stands for that parameter. Default: every document.'),
    pageSize: integer(1, 1_000_000)
      .optional()
      .describe('Documents in one reply, at most max_result_window. Default: about 8 MB of them, at most 10,000.'),
    ...commonSourceKeys,
  })
  .superRefine(checkConnection);

export type ElasticsearchSettings = z.output<typeof elasticsearchSettings>;
