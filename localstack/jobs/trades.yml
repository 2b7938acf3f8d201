schedule: rate(5 minutes)
source:
  type: elasticsearch
  url: ${secret:ferry/search-url}
  index: trades
cursor:
  field: collected_at
files:
  maxRecords: 1000
destination:
  type: sftp
  host: ${secret:ferry/sftp#host}
  port: ${secret:ferry/sftp#port}
  username: ${secret:ferry/sftp#username}
  password: ${secret:ferry/sftp#password}
  hostKey: ${secret:ferry/sftp#hostKey}
  directory: incoming
