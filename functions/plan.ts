import type { SQSEvent } from 'aws-lambda';
import { onRequest, onTask, onTick } from '../shared/hosts/aws/planner.ts';
import type { Tick } from '../shared/hosts/aws/ticks.ts';
import { createHandler, createQueueHandler, type Handler } from './handler.ts';

const fromQueue = createQueueHandler('plan', onTask);
const fromSchedule: Handler<Tick> = createHandler(onTick);
const fromPerson: Handler<unknown> = createHandler(onRequest);

export const handler: Handler<Partial<SQSEvent & Tick> | null> = (event, context) => {
  if (event?.Records) return fromQueue(event as SQSEvent, context);
  return event?.tick ? fromSchedule(event as Tick, context) : fromPerson(event, context);
};
