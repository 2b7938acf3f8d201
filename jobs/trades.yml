# Every five minutes, the new documents of an index go to a partner's SFTP server as JSON Lines.
# `npx serverless deploy` deploys the job files in this folder: see docs/aws.md.
schedule: rate(5 minutes)
source:
  type: elasticsearch
  url: ${secret:ferry/search-url}
  index: trades
cursor:
  field: collected_at
files:
  name: TRADE_{time:yyyyMMddHHmmss}_{seq:6}.txt
  maxRecords: 1000
destination:
  type: sftp
  host: sftp.example.com
  username: exports
  privateKey: ${secret:ferry/partner-key}
  # hostKey: SHA256:...   # `ferry check` shows the server's; nothing is sent without it
  directory: /incoming
