# yaml-language-server: $schema=../policy.schema.json
# In your own project, the schema is node_modules/stalebound/policy.schema.json.

# Options that resources share, by how fast their data changes.
classes:
  slow:
    maxStaleness: 1h
  medium:
    maxStaleness: 1m
  fast:
    maxStaleness: 2s

resources:
  category:
    class: slow
    staleIfError: 1d
    reason: Editors accept that a renamed category shows within the hour.

  product:
    class: medium
    lag: 5s # loads read a replica
    changesEvery: 30m
    readsPerSecond: 2
    keys: ["product:*"] # for audit: the keys that code without stalebound writes

  exchange-rate:
    maxStaleness: 15m
    refreshedEvery: 15m
    readsPerSecond: 20

  stock:
    class: fast
    consistency: strong
    reason: Selling what we do not have costs money.

# For audit: the keys that may live without a TTL.
permanent:
  - "config:*"

evictionPolicy: noeviction
