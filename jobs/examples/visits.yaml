# Web visits, with each address replaced by its region from a MaxMind City database.
schedule: rate(1 hour)
source:
  type: elasticsearch
  url: ${env:SEARCH_URL}
  index: visits
cursor:
  field: at
transform:
  metadata: true
  rename: { _id: visitId }
  drop: [_index]
  hash: [email]
  hashKey: ${env:HASH_KEY}
hooks: ./visits.hooks.ts
assets:
  cities: ./GeoLite2-City.mmdb
destination:
  type: directory
  path: ${env:OUT_DIR}
