package dev.agentquota.internal.adapt;

import static dev.agentquota.contract.MockProvider.addHeaders;
import static dev.agentquota.contract.MockProvider.respondWithBody;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.mockito.Mockito.mock;
import static org.mockito.Mockito.when;

import com.azure.core.exception.HttpResponseException;
import com.azure.core.http.HttpResponse;
import com.google.genai.types.HttpOptions;
import com.google.genai.types.HttpRetryOptions;
import dev.agentquota.ProviderError;
import dev.agentquota.contract.MockProvider;
import dev.langchain4j.exception.HttpException;
import dev.langchain4j.exception.RateLimitException;
import dev.langchain4j.model.anthropic.internal.api.AnthropicStreamingException;
import dev.langchain4j.model.openai.OpenAiChatModel;
import java.time.Duration;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Function;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.ai.retry.NonTransientAiException;
import org.springframework.ai.retry.RetryUtils;
import org.springframework.ai.retry.autoconfigure.SpringAiRetryAutoConfiguration;
import org.springframework.ai.retry.autoconfigure.SpringAiRetryProperties;
import org.springframework.http.HttpHeaders;
import org.springframework.http.HttpStatus;
import org.springframework.web.client.HttpClientErrorException;
import org.springframework.web.client.ResponseErrorHandler;
import org.springframework.web.client.RestClient;
import org.springframework.web.client.RestTemplate;
import org.springframework.web.reactive.function.client.WebClient;
import software.amazon.awssdk.awscore.exception.AwsErrorDetails;
import software.amazon.awssdk.awscore.exception.AwsServiceException;

/**
 * Classifies the exceptions that real clients throw. Those of the OpenAI and Anthropic SDKs are covered by {@code
 * SpringAiClientsTest}.
 */
class KnownProviderErrorsTest {
    private final DefaultErrorClassifier classifier = new DefaultErrorClassifier();

    @SuppressWarnings({"deprecation", "removal"}) // RestTemplate and its error handlers are still in wide use
    enum Client {
        REST_CLIENT,
        REST_TEMPLATE,
        WEB_CLIENT,
        SPRING_AI,
        SPRING_AI_UNDER_BOOT,
        LANGCHAIN4J,
        GEMINI;

        Object sendRequest(String url) {
            return switch (this) {
                case REST_CLIENT ->
                    RestClient.create().get().uri(url).retrieve().body(String.class);
                case REST_TEMPLATE -> new RestTemplate().getForObject(url, String.class);
                case WEB_CLIENT ->
                    WebClient.create()
                            .get()
                            .uri(url)
                            .retrieve()
                            .bodyToMono(String.class)
                            .block();
                case SPRING_AI -> sendWithErrorHandler(url, RetryUtils.DEFAULT_RESPONSE_ERROR_HANDLER);
                case SPRING_AI_UNDER_BOOT ->
                    sendWithErrorHandler(
                            url,
                            new SpringAiRetryAutoConfiguration().responseErrorHandler(new SpringAiRetryProperties()));
                case GEMINI ->
                    com.google.genai.Client.builder()
                            .apiKey("test")
                            .httpOptions(HttpOptions.builder()
                                    .baseUrl(url)
                                    .retryOptions(HttpRetryOptions.builder()
                                            .attempts(1)
                                            .build())
                                    .build())
                            .build()
                            .models
                            .generateContent("m", "Hi", null);
                case LANGCHAIN4J ->
                    OpenAiChatModel.builder()
                            .baseUrl(url)
                            .apiKey("test")
                            .modelName("m")
                            .maxRetries(0)
                            .build()
                            .chat("Hi");
            };
        }

        private static Object sendWithErrorHandler(String url, ResponseErrorHandler errorHandler) {
            return RestClient.builder()
                    .defaultStatusHandler(errorHandler)
                    .build()
                    .get()
                    .uri(url)
                    .retrieve()
                    .body(String.class);
        }

        boolean retainsHeaders() {
            return this == REST_CLIENT || this == REST_TEMPLATE || this == WEB_CLIENT;
        }
    }

    @ParameterizedTest
    @EnumSource(Client.class)
    void classifiesErrorsOfEachClient(Client client) {
        try (MockProvider provider = new MockProvider()) {
            Function<MockProvider.ResponseScript, Optional<ProviderError>> classifyResponse = response -> {
                provider.enqueueResponses(response);
                return Stream.iterate(
                                catchThrowable(() -> client.sendRequest(provider.getBaseUrl())),
                                Objects::nonNull,
                                Throwable::getCause)
                        .flatMap(error -> classifier.classify(error).stream())
                        .findFirst();
            };

            assertThat(classifyResponse.apply(addHeaders(
                            createJsonResponse(429, "{'error': {'message': 'Please try again in 3s.'}}"),
                            "Retry-After",
                            "7")))
                    .contains(new ProviderError(429, Duration.ofSeconds(client.retainsHeaders() ? 7 : 3), false));
            assertThat(classifyResponse.apply(createJsonResponse(429, "{'error': {'message': 'insufficient_quota'}}")))
                    .contains(new ProviderError(429, null, true));
            assertThat(classifyResponse.apply(createJsonResponse(503, "{}")))
                    .contains(new ProviderError(503, null, false));
            assertThat(classifyResponse.apply(createJsonResponse(529, "{}")))
                    .contains(new ProviderError(529, null, false));
            assertThat(classifyResponse.apply(createJsonResponse(500, "{\"message\": \"429 - rate_limit_error\"}")))
                    .isEmpty();
            assertThat(classifyResponse.apply(createJsonResponse(400, "{\"code\": \"insufficient_quota\"}")))
                    .isEmpty();
        }
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            250 | 7                             | PT0.25S
                | 1.5                           | PT1.5S
                | 0                             | PT0S
            -1  | 7                             | PT7S
                | Mon, 04 Jan 2027 10:00:30 GMT | PT30S
                | Mon, 04 Jan 2027 09:00:00 GMT |
                | -5                            |
                | soon                          |
                | NaN                           |
                | 999999999999999999            | PT2562047H47M16.854775807S
            """)
    void parsesRetryDelayFromHeaders(String millis, String retryAfter, Duration expectedDelay) {
        HttpHeaders headers = new HttpHeaders();
        headers.set("Date", "Mon, 04 Jan 2027 10:00:00 GMT");
        headers.set("Retry-After", retryAfter);
        headers.set("retry-after-ms", millis);

        assertThat(classifier.classify(
                        HttpClientErrorException.create(HttpStatus.TOO_MANY_REQUESTS, "", headers, null, null)))
                .contains(new ProviderError(429, expectedDelay, false));
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            Please try again in 20ms.                                                        | PT0.02S  | false
            Please try again in 1m2.5s.                                                      | PT62.5S  | false
            Please try again in 6m0s.                                                        | PT6M     | false
            Please retry after 10 seconds.                                                   | PT10S    | false
            {"retryDelay": "45.8s"}                                                          | PT45.8S  | false
            Please try again in 5 or so.                                                     |          | false
            {"code": "credit_balance_exhausted"}                                             |          | true
            {"code": "project_spend_limit_exceeded"}                                         |          | true
            {"code": "organization_usage_limit_exceeded"}                                    |          | true
            {"code": "insufficient_quota", "message": "See https://help.aliyun.com/errors"}  |          | false
            """)
    void parsesRetryDelayAndBillingCodeFromBody(String body, Duration expectedDelay, boolean isBillingError) {
        assertThat(classifier.classify(new HttpException(429, body)))
                .contains(new ProviderError(429, expectedDelay, isBillingError));
    }

    @Test
    void classifiesExceptionsWithoutMessageOrHeaders() {
        ProviderError expected = new ProviderError(429, null, false);

        assertThat(classifier.classify(new HttpClientErrorException(HttpStatus.TOO_MANY_REQUESTS)))
                .contains(expected);
        assertThat(classifier.classify(new RateLimitException((String) null))).contains(expected);
    }

    @Test
    @SuppressWarnings("deprecation") // the classifier calls the deprecated header lookup by name
    void classifiesCloudSdkAndLangChain4jStreamErrors() {
        HttpResponse azure = mock(HttpResponse.class);
        when(azure.getStatusCode()).thenReturn(429);
        when(azure.getHeaderValue("retry-after-ms")).thenReturn("250");
        AwsErrorDetails throttled =
                AwsErrorDetails.builder().errorCode("ThrottlingException").build();

        assertThat(classifier.classify(new HttpResponseException("No", azure)))
                .contains(new ProviderError(429, Duration.ofMillis(250), false));
        assertThat(classifier.classify(AwsServiceException.builder()
                        .statusCode(400)
                        .awsErrorDetails(throttled)
                        .build()))
                .contains(new ProviderError(429, null, false));
        assertThat(classifier.classify(
                        AwsServiceException.builder().statusCode(400).build()))
                .isEmpty();
        assertThat(classifier.classify(new AnthropicStreamingException("No", "overloaded_error")))
                .contains(new ProviderError(529, null, false));
    }

    private static MockProvider.ResponseScript createJsonResponse(int status, String body) {
        return respondWithBody(status, "application/json", body);
    }

    @Test
    void ignoresUnrelatedExceptions() {
        assertThat(classifier.classify(new IllegalStateException("429 - Too Many Requests")))
                .isEmpty();
        assertThat(classifier.classify(new NonTransientAiException("Order 429 - not found")))
                .isEmpty();
    }
}
