package dev.agentquota.llm.langchain4j;

import dev.agentquota.QuotaExceededException;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.internal.meter.ModelMeter;
import dev.langchain4j.http.client.HttpClient;
import dev.langchain4j.http.client.HttpClientBuilder;
import dev.langchain4j.http.client.HttpClientBuilderLoader;
import java.time.Duration;

/**
 * Meters LangChain4j's chat, streaming and embedding models, including each retry.
 *
 * <pre>{@code
 * OpenAiChatModel.builder().httpClientBuilder(MeteredLangChain4j.httpClientBuilder(models)).build();
 * }</pre>
 *
 * <p>The wait for admission does not count toward the client's timeout, and a stream blocks no thread. A stream's
 * handler receives a refusal as a {@link QuotaExceededException}. Any other call fails with a {@code
 * NonRetriableException} whose cause is the refusal.
 */
public final class MeteredLangChain4j {
    private MeteredLangChain4j() {}

    /** Returns a metering builder for the HTTP client that LangChain4j finds on the class path. */
    public static HttpClientBuilder httpClientBuilder(ModelQuotas models) {
        return httpClientBuilder(models, HttpClientBuilderLoader.loadHttpClientBuilder());
    }

    /** Returns a builder that meters the HTTP client that {@code builder} builds. */
    public static HttpClientBuilder httpClientBuilder(ModelQuotas models, HttpClientBuilder builder) {
        return new HttpClientBuilder() {
            @Override
            public Duration connectTimeout() {
                return builder.connectTimeout();
            }

            @Override
            public HttpClientBuilder connectTimeout(Duration timeout) {
                builder.connectTimeout(timeout);
                return this;
            }

            @Override
            public Duration readTimeout() {
                return builder.readTimeout();
            }

            @Override
            public HttpClientBuilder readTimeout(Duration timeout) {
                builder.readTimeout(timeout);
                return this;
            }

            @Override
            public HttpClient build() {
                return httpClient(models, builder.build());
            }
        };
    }

    /** Returns a metered view of {@code client}. */
    public static HttpClient httpClient(ModelQuotas models, HttpClient client) {
        return new MeteredHttpClient(ModelMeter.of(models), client);
    }
}
