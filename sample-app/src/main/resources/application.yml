agent-quota:                          # with a budget and no store, what is spent is kept in .agent-quota/
  ai:
    quotas: budget                    # every request to a model pays this quota, at its built-in price
    final-answer: true                # a run at its limit ends with an answer
    models:
      gpt-4.1:
        quotas: llm
        alternatives:                 # a fifth of the price, for when gpt-4.1 is full or down
          - { model: gpt-4.1-mini, quotas: llm-mini, after-waiting: 3s }
      llama-8b:                       # self-hosted, on a simulated GPU
        quotas: self-hosted
    prices.llama-8b: { input: 0, output: 0 }
  tools:
    web_search:                       # a remote MCP server's tool
      quotas: budget, search
      cost: 0.001 usd
      max-repeats: 3
  quotas:
    budget:                           # what customers may spend
      key-by: tenant
      key-settings: customers         # the bean that reads their plans
      per-run: 10 requests, 0.05 usd  # stops an agent that loops
      total:
        rate: 500 usd/day
      per-key:
        rate: 0 usd/month             # with no plan, only credit pays
      tiers:
        trial: { rate: 0.02 usd/month }
        team: { rate: 20 usd/month }
        pro: { rate: 100 usd/month }
      keys:
        ops: { rate: unlimited }      # our own alerts
    llm:                              # how agents share the model
      key-by: agent
      total:                          # a little under the provider's 12/s and 240k tokens/min
        rate: 10/s, 200k tokens/min
        concurrency: 16
      per-key:                        # each agent's own share
        rate: 3/s
        borrow: 3x                    # up to 9/s while the others leave room
      reserve:
        critical: 10%                 # always free for alerts
      backoff: true                   # slow down when the provider says so
    llm-mini:
      key-by: agent
      total:
        rate: 10/s, 200k tokens/min
      backoff: true
    search:                           # the search vendor's limit, shared fairly between customers
      key-by: tenant
      total:
        rate: 5/s
    self-hosted:
      key-by: agent
      total.concurrency: auto         # found from the server's queue delay
    gpu:
      total:
        concurrency: 2

server:
  address: 127.0.0.1

management:
  endpoints.web.exposure.include: health, quotas, quotasui, metrics
  endpoint.quotas.access: unrestricted    # SecurityConfiguration says who may write
  health.redis.enabled: false

spring:
  application.name: sample-app
  mvc.problemdetails.enabled: true
  security.user:                      # with no password set, Boot logs a random one
    name: operator
    roles: OPERATOR
  ai:
    openai:
      # base-url: set it, and the key, to use a real provider in place of the simulated one
      api-key: simulated
      max-retries: 0                  # the agents show each of the provider's errors
      chat:
        model: gpt-4.1
        max-completion-tokens: 100
    model:                            # only chat is used
      embedding: none
      image: none
      moderation: none
      audio: { speech: none, transcription: none }
  data.redis.repositories.enabled: false
