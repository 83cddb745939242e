package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.QuotaExceededException.Reason;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

/** Tests the effect of runtime overrides and usage resets on waiting calls. */
class RuntimeOverrideTest extends QuotaTestBase {
    @Test
    void usageResetWakesWaiters() {
        configureQuotas("per-key.rate=1/20s");
        for (String key : new String[] {"a", "b", "c"}) {
            acquirePermit(REQUEST.key(key));
            submitCall(key, REQUEST.key(key));
        }
        quotas.resetUsage("q", "b");
        assertThat(admittedCalls).containsExactly("b");
        quotas.resetAllUsage("q");
        assertThat(admittedCalls).containsExactlyInAnyOrder("a", "b", "c");
    }

    @Test
    void overrideDoesNotDuplicateQueueEntries() {
        configureQuotas("total.concurrency=1", "max-queue=2");
        acquirePermit(REQUEST);
        submitCall("first", REQUEST);
        quotas.set("q", "max-wait", "1min");
        assertThat(quotas.acquireAsync(REQUEST)).isNotDone();
        quotas.set("q", "max-wait", "2min");
        assertThat(getRefusalReason(quotas.acquireAsync(REQUEST))).isEqualTo(Reason.QUEUE_FULL);
        assertThat(getWaiterCount()).isEqualTo(2);
    }

    @Test
    void loweredLimitRefusesOversizedWaiterAndAdmitsNext() {
        configureQuotas("total.rate=100 tokens/s");
        acquirePermit(REQUEST.cost("tokens", 40)).close();
        CompletableFuture<Permit> large = quotas.acquireAsync(REQUEST.cost("tokens", 100));
        submitCall("small", REQUEST.cost("tokens", 10));
        quotas.set("q", "total.rate", "50 tokens/s");
        assertThat(getRefusalReason(large)).isEqualTo(Reason.TOO_LARGE);
        assertThat(admittedCalls).containsExactly("small");
    }

    @Test
    void waiterWithoutCostInNewlyDefinedUnitFails() {
        configureQuotas("total.concurrency=1");
        acquirePermit(REQUEST);
        CompletableFuture<Permit> waiter = quotas.acquireAsync(REQUEST);
        quotas.define("q", q -> q.totalRate("5 usd/day"));
        assertThatThrownBy(() -> waiter.getNow(null))
                .hasCauseInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("no cost in that unit");
        assertThat(getWaiterCount()).isZero();
    }

    @Test
    void reacquisitionCompletesWhenConcurrencyBecomesUnlimited() {
        configureQuotas("total.concurrency=1");
        CompletableFuture<Permit> reacquisition =
                acquirePermit(REQUEST).releaseWhileAsync(() -> quotas.acquireAsync(REQUEST));
        assertThat(reacquisition).isNotDone();
        quotas.set("q", "total.concurrency", "unlimited");
        assertThat(reacquisition).isCompleted();
        assertThat(getWaiterCount()).isZero();
    }

    @Test
    void keyOverrideTracksLaterChangesToInheritedSettings() {
        configureQuotas("total.concurrency=99", "per-key.rate=2/min");
        quotas.set("q", "keys.a.borrow", "3x");
        quotas.set("q", "keys.b.weight", "2");

        quotas.set("q", "total.rate", "100/min");
        assertThat(exhaustLimit(REQUEST.key("a"))).isEqualTo(6);
        quotas.set("q", "per-key.rate", "4/min");
        assertThat(exhaustLimit(REQUEST.key("b"))).isEqualTo(4);
    }
}
