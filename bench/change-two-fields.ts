// The hook of the benchmark. elasticdump is given the same two changes.
export function record(trade: { account: string; kind: string }): object {
  trade.account = trade.account.slice(4);
  trade.kind = trade.kind.toUpperCase();
  return trade;
}
