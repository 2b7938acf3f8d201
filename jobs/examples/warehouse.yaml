# Every table of a shop's MySQL database, kept in step in PostgreSQL.
schedule: rate(5 minutes)
source:
  type: mysql
  url: ${env:SHOP_URL}
  tables:
    - "*"
    - "!tmp_*"
    - { name: events, cursor: id }
    - { name: countries, cursor: none }
    - name: customers
      transform: { drop: [password_hash] }
cursor:
  field: updated_at
destination:
  type: postgres
  url: ${env:WAREHOUSE_URL}
  table: shop.{table}
  createTables: true
