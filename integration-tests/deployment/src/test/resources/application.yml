agent-quota:
  ai.quotas: budget
  quotas.budget.total.rate: 100 usd/month, 3/10s   # the second rounds have to wait

server.address: 127.0.0.1

spring:
  lifecycle.timeout-per-shutdown-phase: 2m
  mvc.async.request-timeout: 2m
  ai:
    openai: { api-key: mock, max-retries: 0, chat.model: gpt-4.1 }
    model: { embedding: none, image: none, moderation: none, audio: { speech: none, transcription: none } }
