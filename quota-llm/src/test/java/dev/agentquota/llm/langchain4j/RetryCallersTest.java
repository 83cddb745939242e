package dev.agentquota.llm.langchain4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Caller;
import dev.agentquota.llm.langchain4j.RetryCallers.RequestAttempt;
import dev.langchain4j.http.client.HttpMethod;
import dev.langchain4j.http.client.HttpRequest;
import dev.langchain4j.internal.RetryUtils;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;

class RetryCallersTest {
    private static final HttpRequest REQUEST = createRequest("same");
    private static final RequestAttempt ACME = new RequestAttempt(Caller.tenant("acme"), 0);
    private static final RequestAttempt BETA = new RequestAttempt(Caller.tenant("beta"), 0);

    private long nowNanos;
    private final RetryCallers retryCallers = new RetryCallers(() -> nowNanos, 2);

    private static HttpRequest createRequest(String body) {
        return HttpRequest.builder()
                .method(HttpMethod.POST)
                .url("http://localhost/chat")
                .body(body)
                .build();
    }

    private void assertRetryIsRefused() {
        assertThatThrownBy(() -> retryCallers.takeRetry(REQUEST)).hasMessageContaining("maxRetries(0)");
    }

    @Test
    void callerIsKeptThroughBackoffsOfAnyLength() {
        RequestAttempt attempt = ACME;
        for (int retryIndex = 0; retryIndex < 25; retryIndex++) {
            retryCallers.recordFailure(REQUEST, attempt);
            nowNanos += TimeUnit.MILLISECONDS.toNanos(RetryUtils.DEFAULT_RETRY_POLICY.jitterDelayMillis(retryIndex));
            attempt = retryCallers.takeRetry(REQUEST);
            assertThat(attempt.caller()).isSameAs(ACME.caller());
        }
    }

    @Test
    void failureOfAnotherTenantDuringLongBackoffRefusesBothRetries() {
        retryCallers.recordFailure(REQUEST, new RequestAttempt(ACME.caller(), 14));
        nowNanos += TimeUnit.SECONDS.toNanos(140);
        retryCallers.recordFailure(REQUEST, BETA);

        assertRetryIsRefused();
        assertRetryIsRefused();
    }

    @Test
    void tenantsWhoseRetriesDoNotOverlapKeepTheirCallers() {
        for (RequestAttempt attempt : new RequestAttempt[] {ACME, BETA, ACME}) {
            retryCallers.recordFailure(REQUEST, attempt);
            assertThat(retryCallers.takeRetry(REQUEST).caller()).isSameAs(attempt.caller());
        }
        assertRetryIsRefused();
    }

    @Test
    void retryThatMayFollowEvictedFailureIsRefused() {
        retryCallers.recordFailure(REQUEST, ACME);
        for (int i = 0; i < 20; i++) {
            retryCallers.recordFailure(createRequest("other " + i), ACME);
        }
        retryCallers.recordFailure(REQUEST, BETA);
        assertRetryIsRefused();

        nowNanos += TimeUnit.MINUTES.toNanos(2);
        retryCallers.recordFailure(createRequest("later"), BETA);
        nowNanos += TimeUnit.MINUTES.toNanos(2);
        retryCallers.recordFailure(REQUEST, BETA);
        assertThat(retryCallers.takeRetry(REQUEST).caller()).isSameAs(BETA.caller());
    }
}
