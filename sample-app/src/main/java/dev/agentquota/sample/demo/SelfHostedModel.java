package dev.agentquota.sample.demo;

import dev.agentquota.ai.http.MeteredRestClient;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.simulator.SimulatedEndpoint;
import java.util.List;
import java.util.Map;
import org.springframework.stereotype.Component;
import org.springframework.web.client.RestClient;

/** A metered client of a simulated GPU server, whose cache has space for about 60 of the demo's prompts. */
@Component
final class SelfHostedModel implements AutoCloseable {
    private static final int CACHE_TOKENS = 80_000;

    private final SimulatedEndpoint endpoint = new SimulatedEndpoint(CACHE_TOKENS, true);
    private final RestClient client;

    SelfHostedModel(ModelQuotas models) {
        client = MeteredRestClient.client(models, RestClient.create(endpoint.getBaseUrl()));
    }

    void complete(String prompt) {
        client.post()
                .uri("/chat/completions")
                .body(Map.of(
                        "model",
                        "llama-8b",
                        "max_tokens",
                        100,
                        "messages",
                        List.of(Map.of("role", "user", "content", prompt))))
                .retrieve()
                .body(String.class);
    }

    @Override
    public void close() {
        endpoint.close();
    }
}
