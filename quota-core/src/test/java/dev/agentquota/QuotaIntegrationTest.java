package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.spi.ProviderResponseException;
import dev.agentquota.spi.QuotaDescriptor;
import java.time.Duration;
import java.util.Optional;
import java.util.Set;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests the SPI used by frameworks that meter calls themselves. */
class QuotaIntegrationTest extends QuotaTestBase {
    @Test
    void redefineReplacesDefinitionAndKeepsUsageAndOverrides() {
        configureQuotas("other:total.rate=1/s");
        quotas.redefine("q", q -> q.totalRate("5/min").totalConcurrency(1));
        assertThat(tryCall(REQUEST)).isTrue();
        quotas.set("q", "per-key.rate", "2/min");

        quotas.redefine("q", q -> q.totalRate("5/min"));

        assertThat(quotas.snapshot("q").total()).hasSize(1);
        assertThat(exhaustLimit(REQUEST.key("a"))).isEqualTo(2);
        assertThat(exhaustLimit(REQUEST.key("b")) + exhaustLimit(REQUEST.key("c")))
                .isEqualTo(2);
    }

    @Test
    void configurationOverridesRedefinition() {
        configureQuotas("total.rate=2/min");
        quotas.redefine("q", q -> q.totalRate("5/min"));

        assertThat(exhaustLimit(REQUEST)).isEqualTo(2);
    }

    @Test
    void descriptorReflectsEffectiveSettings() {
        configureQuotas("total.rate=5 usd/day", "total.concurrency=2", "per-key.rate=9 tokens/min", "shard=a");
        assertThat(quotas.getDescriptor("q")).isEqualTo(new QuotaDescriptor(Set.of("usd", "tokens"), false, "a"));
        assertThat(quotas.getDescriptor("unknown")).isEqualTo(QuotaDescriptor.NONE);

        quotas.set("q", "total.rate", "5/s");
        assertThat(quotas.getDescriptor("q").hasTotalRate()).isTrue();

        configureQuotas(builder -> builder.enabled(false), "total.rate=5 usd/day");
        assertThat(quotas.getDescriptor("q")).isEqualTo(QuotaDescriptor.NONE);
    }

    @Test
    void capturedCallerReportsCostedAncestorsWhileTheyRun() {
        configureQuotas("total.rate=9 tokens/min", "plain:total.concurrency=1", "inner:total.rate=9 tokens/min");
        Caller descendantCaller;
        try (Permit outer = acquirePermit(REQUEST.cost("tokens", 1).and(QuotaRequest.of("plain")))) {
            Caller capturedCaller = captureCaller(outer);
            try (Scope scope = capturedCaller.restore();
                    Scope innerScope = Caller.agent("a").enter();
                    Permit inner = acquirePermit(QuotaRequest.of("inner").cost("tokens", 1))) {
                descendantCaller = captureCaller(inner);
                assertThat(quotas.getAncestorTokenCostQuotas(descendantCaller)).containsOnly("q", "inner");
            }
            assertThat(quotas.getAncestorTokenCostQuotas(descendantCaller)).containsOnly("q");
            assertThat(quotas.getAncestorTokenCostQuotas(Caller.current())).isEmpty();
        }
        assertThat(quotas.getAncestorTokenCostQuotas(descendantCaller)).isEmpty();
    }

    @Test
    void ignoresCostOnSameNamedQuotaOfAnotherEngine() {
        configureQuotas("total.rate=9 tokens/min");
        try (Permit otherEnginePermit = acquirePermit(REQUEST.cost("tokens", 1))) {
            configureQuotas("total.rate=9 tokens/min");
            assertThat(quotas.getAncestorTokenCostQuotas(captureCaller(otherEnginePermit)))
                    .isEmpty();
        }
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            429 | 7 | {}                                                            | PT7S
            429 |   | {"status": "RESOURCE_EXHAUSTED", "retryDelay": "45s"}         | PT45S
            200 |   | 429 RESOURCE_EXHAUSTED Please retry in 3s.                    | PT3S
            200 |   | 503 UNAVAILABLE Please retry in 4s.                           | PT4S
            429 | 7 | {"message": "Request too large for gpt-4.1 on tokens per min"} |
            500 | 7 | {}                                                            |
            """)
    void rawProviderResponseTriggersBackoffOnlyIfRetryable(
            int status, String retryAfter, String body, Duration expectedPause) {
        configureQuotas("total.rate=100/s", "backoff=true");
        try (Permit permit = acquirePermit(REQUEST)) {
            permit.fail(new ProviderResponseException(
                    status, name -> name.equals("retry-after") ? retryAfter : null, body));
        }

        assertThat(quotas.tryAcquire(REQUEST).refusal().flatMap(QuotaExceededException::retryAfter))
                .isEqualTo(Optional.ofNullable(expectedPause));
    }

    @Test
    void reportedErrorTriggersBackoffOnlyFromLaterCalls() {
        configureQuotas("total.rate=100/s", "backoff=true");
        Throwable error = new IllegalStateException(new ProviderResponseException(429, name -> null, ""));
        assertThat(quotas.getHttpStatus(error)).isEqualTo(429);
        assertThat(quotas.getHttpStatus(new IllegalStateException("429"))).isZero();

        try (Permit enclosing = acquirePermit(REQUEST)) {
            quotas.markReported(error);
            enclosing.fail(error);
        }
        advanceSeconds(1);
        assertThat(quotas.stats("q").adaptations()).isEmpty();
        try (Permit later = acquirePermit(REQUEST)) {
            later.fail(error);
        }
        assertThat(expectRefusal(REQUEST).reason()).isEqualTo(Reason.PAUSED);
    }

    private static Caller captureCaller(Permit permit) {
        try (Scope scope = permit.makeCurrent()) {
            return Caller.current();
        }
    }
}
