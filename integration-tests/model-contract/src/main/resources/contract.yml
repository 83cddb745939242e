agent-quota:
  ai:
    quotas: llm, budget
    prices:
      mock*:
        input: 3
        output: 15
        cached-input: 0.3
        cache-write: 3.75
        long-context: { above: 200k, input: 6, output: 22.50 }

logging.level.dev.agentquota.audit: warn

spring:
  main.banner-mode: "off"
  ai:
    retry: { max-attempts: 2, backoff.initial-interval: 1ms }
    model:
      embedding: none
      embedding.text: none
      image: none
      moderation: none
      audio: { speech: none, transcription: none }
    # "options" is the spelling that both versions take.
    openai:
      base-url: ${mock.url}
      api-key: test
      chat.options.model: mock
      embedding.options.model: mock
    anthropic:
      base-url: ${mock.url}
      api-key: test
      chat.options.model: mock
    ollama:
      base-url: ${mock.url}
      chat.options.model: mock
      embedding.options.model: mock
    google.genai.chat.options.model: mock
