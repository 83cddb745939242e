package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.QuotaExceededException.Reason;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

/** Tests how shadow mode, budgets and overrides interact with queuing and with each other. */
class CombinedFeaturesTest extends QuotaTestBase {
    private static final QuotaRequest GPU = QuotaRequest.of("gpu");

    @Test
    void shadowQuotaDoesNotQueueBehindWaiterOfAnotherQuota() {
        configureQuotas("total.rate=1/h", "per-key.rate=1/h", "mode=shadow", "gpu:total.concurrency=1");
        Permit running = acquirePermit(GPU);
        submitCall("both", REQUEST.key("a").and(GPU));
        advanceSeconds(11);
        assertThat(tryCall(REQUEST.key("a"))).isTrue();
        assertThat(tryCall(REQUEST.key("b"))).isTrue();
        running.close();
        assertThat(admittedCalls).containsExactly("both");
    }

    @Test
    void shadowQuotaQueueBoundsAreNotEnforced() {
        configureQuotas("total.rate=1/h", "mode=shadow", "max-queue=0", "max-wait=0", "gpu:total.concurrency=1");
        Permit running = acquirePermit(GPU);
        submitCall("both", REQUEST.and(GPU));
        running.close();
        assertThat(admittedCalls).containsExactly("both");
    }

    @Test
    void refusesExhaustedKeyImmediatelyWhileOthersWait() {
        configureQuotas("total.concurrency=1", "per-key.rate=1/day", "backoff=true");
        exhaustLimit(REQUEST.key("spent"));
        Permit running = acquirePermit(REQUEST.key("running"));
        submitCall("waiting", REQUEST.key("waiting"));
        assertThat(expectRefusal(REQUEST.key("spent")).retryAfter()).contains(Duration.ofDays(1));
        assertThat(getRefusalReason(quotas.acquireAsync(REQUEST.key("spent")))).isEqualTo(Reason.LIMIT);
        running.close();
        assertThat(admittedCalls).containsExactly("waiting");
    }

    @Test
    void exhaustedTotalRefusesImmediatelyBehindLongTimeoutWaiter() {
        configureQuotas("total.rate=1/day");
        exhaustLimit(REQUEST);
        CompletableFuture<Permit> longTimeoutCall =
                quotas.acquireAsync(REQUEST.key("a").maxWait(Duration.ofDays(2)));
        assertThat(getRefusalReason(quotas.acquireAsync(REQUEST.key("b")))).isEqualTo(Reason.LIMIT);
        assertThat(longTimeoutCall).isNotDone();
    }

    @Test
    void keyEntryTracksInheritedSettingsAndIgnoresOtherEntries() {
        configureQuotas("per-key.rate=1/day", "keys.a.weight=2", "keys.b.weight=2");
        quotas.set("q", "keys.b.rate", "5/day");
        assertThat(exhaustLimit(REQUEST.key("a"))).isEqualTo(1);
        quotas.set("q", "per-key.rate", "3/day");
        assertThat(exhaustLimit(REQUEST.key("a"))).isEqualTo(2);
        quotas.set("q", "keys.b.rate", "4/day");
        assertThat(quotas.snapshot("q", "b").limits().get(0).amount()).isEqualTo(4);
        quotas.unset("q", "keys.b.rate");
        assertThat(exhaustLimit(REQUEST.key("b"))).isEqualTo(3);
    }
}
