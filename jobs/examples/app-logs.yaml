# An application's logs, with stack traces kept whole, rolled into a folder for every ten minutes.
timezone: Asia/Shanghai
source:
  type: file
  path: /var/log/app/*.log
  join:
    start: '^\d{4}-\d\d-\d\d'
onBadRecord: quarantine
files:
  format: text
  maxBytes: 128MB
  maxAge: 1m
  folder: logs/{time:yy-MM-dd}/{time:HHmm}
  folderStep: 10m
destination:
  type: directory
  path: ${env:OUT_DIR}
