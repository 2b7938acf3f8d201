create table orders (
  id bigint generated always as identity primary key,
  customer text not null,
  amount numeric(12, 2) not null,
  created_at timestamptz not null default now()
);
create index on orders (created_at);

insert into orders (customer, amount, created_at)
select 'C' || n % 97, n * 1.25, timestamptz '2026-01-01 00:00:00Z' + n * interval '1 second'
from generate_series(1, 2500) n;
