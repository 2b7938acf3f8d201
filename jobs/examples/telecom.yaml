# A billing feed to a telecom partner, in files such as HN_BOSS_TRADE000001_20260101120000_000001.txt.
schedule: rate(5 minutes)
timezone: Asia/Shanghai
source:
  type: elasticsearch
  url: ${env:SEARCH_URL}
  index: trades-{date:yyyy.MM.dd}
  query:
    term: { province: "{{province}}" }
  parameters:
    province: HN
cursor:
  field: collected_at
  endOffset: 300s
transform:
  rename: { document_id: docId }
  drop: [channel_id]
  set:
    system: BOSS
    exportedAt: "{time:yyyy-MM-dd HH:mm:ss}"
hooks: ./telecom.hooks.ts
databases:
  billing:
    url: ${env:BILLING_URL}
files:
  name: HN_BOSS_TRADE{window:6}_{time:yyyyMMddHHmmss}_{seq:6}.txt
  maxRecords: 1000
  empty: true
destination:
  type: sftp
  host: ${env:PARTNER_HOST}
  port: ${env:PARTNER_PORT}
  username: ${env:PARTNER_USER}
  password: ${env:PARTNER_PASSWORD}
  hostKey: ${env:PARTNER_HOST_KEY} # the MD5 form, such as 16:27:ac:a5:76:28:2d:36:63:1b:56:4d:eb:df:a6:48
  directory: ${env:PARTNER_DIRECTORY}
backup:
  keep: 1d
