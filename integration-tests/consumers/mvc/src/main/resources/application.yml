agent-quota:
  max-blocked-threads: 1
  quotas:
    api:
      per-key:
        rate: 2/day sliding-window
    model:
      key-by: tenant
      per-key:
        rate: 1/day sliding-window
    prepaid:
      per-key:
        rate: 0 usd/month
    gpu:
      total:
        concurrency: 1
  rules:
    - quota: api
      path: /api/**
      key: header:X-Tenant
    - quota: gpu
      path: /gpu
      max-wait: 1min

management:
  endpoints.web.exposure.include: health, quotas, quotasui, metrics
  endpoint.quotas.access: unrestricted

spring.threads.virtual.enabled: true
