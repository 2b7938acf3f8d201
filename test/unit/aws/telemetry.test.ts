import { expect, test, vi } from 'vitest';
import { Telemetry } from '../../../shared/hosts/aws/telemetry.ts';

test('a job that is looked at twice in one batch of messages has its latest figures, not their sum', () => {
  const telemetry = new Telemetry('ferry-dev', 'trades');
  telemetry.status({ lagSeconds: 300, undelivered: { files: 7 }, problems: [] }, true);
  telemetry.status({ lagSeconds: 310, undelivered: { files: 5 }, problems: [] }, true);
  const write = vi.spyOn(process.stdout, 'write').mockReturnValue(true);
  telemetry.flush();
  const line = String(write.mock.calls[0]?.[0]);
  write.mockRestore();
  expect(JSON.parse(line)).toMatchObject({ Lag: 310, UndeliveredFiles: 5, Running: 1 });
});
