# Gives each document a date, worked out from its Year, Mon, Day and Hour.
schedule: rate(10 minutes)
source:
  type: elasticsearch
  url: ${env:SEARCH_URL}
  index: readings
  query: { bool: { must_not: { exists: { field: takenAt } } } }
hooks: ./readings.hooks.ts
onBadRecord: quarantine
destination:
  type: elasticsearch
  url: ${env:SEARCH_URL}
  mode: update
  mapping: { properties: { takenAt: { type: date } } }
backup: { keep: 0d }
