package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.QuotaExceededException.Reason;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests {@code mode: paused} on the quotas of a call with alternatives. */
class PausedAlternativesTest extends QuotaTestBase {
    @BeforeEach
    void configureAlternatives() {
        configureQuotas("total.concurrency=1", "spare:total.concurrency=1");
    }

    private static QuotaRequest createRequest(String key, Duration delay) {
        return REQUEST.key(key).or(QuotaRequest.of("spare").key(key), delay);
    }

    @ParameterizedTest
    @ValueSource(strings = {"q", "spare"})
    void keyPausedOnAnyAlternativeIsRefused(String quota) {
        quotas.set(quota, "keys.runaway.mode", "paused");

        QuotaExceededException refusal = expectRefusal(createRequest("runaway", Duration.ZERO));

        assertThat(refusal.reason()).isEqualTo(Reason.PAUSED);
        assertThat(refusal.quota()).isEqualTo(quota);
        assertThat(quotas.stats(quota).refused(Priority.NORMAL, Reason.PAUSED)).isEqualTo(1);
        assertThat(tryCall(createRequest("other", Duration.ZERO))).isTrue();
    }

    @ParameterizedTest
    @ValueSource(ints = {0, 5})
    void waitingCallIsRefusedWhenItsKeyIsPaused(int delaySeconds) {
        acquirePermit(REQUEST);
        Permit spareSlot = acquirePermit(QuotaRequest.of("spare"));
        CompletableFuture<Permit> call =
                quotas.acquireAsync(createRequest("runaway", Duration.ofSeconds(delaySeconds)));

        quotas.set("q", "keys.runaway.mode", "paused");
        advanceSeconds(0);

        assertThat(getRefusalReason(call)).isEqualTo(Reason.PAUSED);
        spareSlot.close();
        assertThat(tryCall(QuotaRequest.of("spare"))).isTrue();
    }

    @Test
    void pausedQuotaClosesOnlyItsOwnAlternative() {
        quotas.set("q", "mode", "paused");

        assertThat(acquirePermit(createRequest("acme", Duration.ofSeconds(5))).choice())
                .isEqualTo(1);
        assertThat(quotas.snapshot("q", "acme").status()).contains("Paused", "go to spare");
    }
}
