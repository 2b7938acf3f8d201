# Orders, each joined with its customer from another database.
schedule: rate(15 minutes)
source:
  type: postgres
  url: ${env:SHOP_URL}
  table: orders
cursor:
  field: id
transform:
  mask:
    card: { keepLast: 4 }
  naming: camelCase
hooks: ./orders.hooks.ts
databases:
  crm:
    url: ${env:CRM_URL}
onBadRecord: quarantine
files:
  format: csv
  columns: [id, customerName, tier, total, card]
destination:
  type: directory
  path: ${env:OUT_DIR}
