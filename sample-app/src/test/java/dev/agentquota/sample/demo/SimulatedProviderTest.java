package dev.agentquota.sample.demo;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.springframework.web.client.HttpClientErrorException;
import org.springframework.web.client.RestClient;

class SimulatedProviderTest {
    @Test
    void returns429AboveProviderLimit() {
        try (SimulatedProvider provider = new SimulatedProvider().start()) {
            Supplier<String> call = () -> RestClient.create(provider.getBaseUrl())
                    .post()
                    .uri("/chat/completions")
                    .body("{\"model\": \"gpt-4.1\"}")
                    .retrieve()
                    .body(String.class);
            assertThat(call.get()).contains("A simulated answer.");

            provider.scaleLimits(0);

            assertThatThrownBy(call::get).isInstanceOf(HttpClientErrorException.TooManyRequests.class);
            assertThat(provider.formatSummary()).contains("answered 1, refused 1");
            assertThat(provider.getBilledUsd()).isEqualByComparingTo("0.00049"); // 5 input tokens and 60 output tokens
        }
    }
}
