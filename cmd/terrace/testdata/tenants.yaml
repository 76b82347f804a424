version: 1
templates:
  standard:
    retention.time: 30d
    quota.hot-storage: 10GiB
  payments:
    retention.time: unlimited
    producers.require-idempotence: on
cluster:
  default-namespace: public/default
  policies:
    ledger.max-age: 1h
tenants:
  acme:
    policies:
      quota.partitions: 500
    namespaces:
      prod:
        templates: [standard, payments]
        policies:
          topics.partitions: 6
      staging:
        templates: [standard]
    users:
      alice:
        admin: true
      billing:
        home: prod
        roles:
          prod: produce,consume
          staging: admin
routes:
  - prefix: billing-
    namespace: acme/prod
  - pattern: '.*-staging-[0-9]+'
    namespace: acme/staging
