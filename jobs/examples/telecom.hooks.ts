import type { Decimal, Hooks } from 'ferry';

interface Trade {
  plan_code: string;
  planName: string | null;
  monthlyFee: Decimal | null;
}

interface Plan {
  code: string;
  name: string;
  monthly_fee: Decimal;
}

export default {
  async batch(trades, { database }) {
    const codes = [...new Set(trades.map((trade) => trade.plan_code))];
    const rows = await database('billing').query<Plan>(
      'select code, name, monthly_fee from plans where code = any($1)',
      [codes],
    );
    const plans = new Map(rows.map((plan) => [plan.code, plan]));
    for (const trade of trades) {
      const plan = plans.get(trade.plan_code);
      trade.planName = plan?.name ?? null;
      trade.monthlyFee = plan?.monthly_fee ?? null;
    }
  },
} satisfies Hooks<Trade>;
