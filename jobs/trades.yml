# Every five minutes, the new documents of an index go to a partner's SFTP server as JSON Lines.
# docs/aws.md shows how to create the two secrets.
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
  host: ${secret:ferry/sftp#host}
  port: ${secret:ferry/sftp#port}
  username: ${secret:ferry/sftp#username}
  password: ${secret:ferry/sftp#password}
  hostKey: ${secret:ferry/sftp#hostKey}
  directory: ${secret:ferry/sftp#directory}
