import type { Hooks } from 'ferry';

interface Order {
  customerId: number | bigint;
  customerName?: string;
  tier?: string;
}

interface Customer {
  id: number | bigint;
  name: string;
  tier: string;
}

export default {
  // One query for each batch, not for each order.
  async batch(orders, { database }) {
    const ids = orders.map((order) => order.customerId);
    const rows = await database('crm').query<Customer>('select id, name, tier from customers where id = any($1)', [
      ids,
    ]);
    const customers = new Map(rows.map((row) => [row.id, row]));
    return orders.map((order) => {
      const customer = customers.get(order.customerId);
      return { ...order, customerName: customer?.name, tier: customer?.tier };
    });
  },

  record(order) {
    if (order.customerName === undefined) throw new Error(`customer ${order.customerId} is not in the CRM`);
    return order.tier === 'internal' ? null : order;
  },
} satisfies Hooks<Order>;
