schedule: cron(0 8 * * MON-FRI)
timezone: Asia/Shanghai
source:
  type: postgres
  url: ${secret:ferry/postgres-url}
  table: orders
cursor:
  field: created_at
files:
  format: csv
  maxRecords: 1000
destination:
  type: ftp
  host: ${secret:ferry/ftp#host}
  port: ${secret:ferry/ftp#port}
  username: ${secret:ferry/ftp#username}
  password: ${secret:ferry/ftp#password}
  directory: incoming
