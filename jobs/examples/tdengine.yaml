# Keeps a copy of a TDengine database on another cluster: every super table, child table and plain table but the logs.
schedule: rate(1 minute)
source:
  type: tdengine
  url: http://plant.example.com:6041
  password: ${env:PLANT_PASSWORD}
  database: power
  tables: ["*", "!debug_*"]
destination:
  type: tdengine
  url: http://central.example.com:6041
  password: ${env:CENTRAL_PASSWORD}
  database: plant_power
