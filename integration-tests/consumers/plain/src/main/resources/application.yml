agent-quota:
  quotas:
    llm:
      key-by: agent
      max-wait: 0
      per-key:
        rate: 1,000 tokens/day sliding-window
      tiers:
        free: {}
      keys:
        trial:
          tier: free
    search:
      max-wait: 0
      total:
        rate: 1/day sliding-window
  rules:
    - quota: search
      pointcut: execution(* com.example.PlainConsumerApplication.Search.find(..))
