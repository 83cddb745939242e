package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.QuotaExceededException.Reason;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CountDownLatch;
import org.junit.jupiter.api.Test;

/** Tests that a quota in shadow mode changes no call's outcome. */
class ShadowModeTest extends QuotaTestBase {
    @Test
    void admitsCallWithoutKeyOrCost() {
        configureQuotas("mode=shadow", "key-by=tenant", "per-key.rate=5 usd/month", "per-run=10 tokens");
        quotas.expectCalls("q", Set.of(), false);

        for (Caller caller : new Caller[] {Caller.none(), Caller.none().withRun(), Caller.tenant("x".repeat(2000))}) {
            try (Permit permit = acquirePermit(REQUEST.caller(caller))) {
                permit.settle("usd", 1);
            }
        }
        assertThat(quotas.stats("q").admitted(Priority.NORMAL)).isEqualTo(3);

        quotas.set("q", "mode", "enforce");
        assertThatThrownBy(() -> tryCall(REQUEST)).hasMessageContaining("has no key");
    }

    @Test
    void neitherWaitsForKeySourceNorFailsWithIt() {
        configureQuotas(
                builder -> builder.keySettings("plans", key -> {
                    if (key.equals("failing")) {
                        throw new SQLException("The database is down");
                    }
                    new CountDownLatch(1).await();
                    return Map.of();
                }),
                "mode=shadow",
                "key-settings=plans");

        assertThat(quotas.acquireAsync(REQUEST.key("hung"))).isCompleted();
        assertThat(quotas.acquireAsync(REQUEST.key("failing"))).isCompleted();
        advanceSeconds(11);
        assertThat(quotas.acquireAsync(REQUEST.key("hung"))).isCompleted();
        quotas.close();
    }

    @Test
    void doesNotWaitForStore() {
        DelayedReplyStore store = new DelayedReplyStore();
        configureQuotas(builder -> builder.store(store), "mode=shadow", "per-key.rate=10 tokens/min", "per-run=5");

        assertThat(tryCall(
                        REQUEST.key("a").cost("tokens", 1).caller(Caller.none().withRun("task-17"))))
                .isTrue();
        assertThat(store.pendingReplies).isNotEmpty();
    }

    @Test
    void spentBudgetDoesNotRedirectCallsToAlternatives() {
        configureQuotas("per-key.rate=10 usd/month");
        QuotaRequest request = REQUEST.key("a").cost("usd", 9);
        tryCall(request);
        assertThat(quotas.getSpentFraction(request)).isCompletedWithValue(0.9);

        quotas.set("q", "per-key.mode", "shadow");

        assertThat(quotas.getSpentFraction(request)).isCompletedWithValue(0.0);
    }

    @Test
    void keyPriorityDoesNotApplyToOtherQuotas() {
        configureQuotas("mode=shadow", "keys.a.priority=low", "llm:total.rate=10/min", "llm:reserve.normal=50%");

        assertThat(exhaustLimit(REQUEST.key("a").and(QuotaRequest.of("llm")))).isEqualTo(10);
    }

    @Test
    void maxWaitDoesNotApplyToOtherQuotas() {
        configureQuotas("mode=shadow", "max-wait=0s", "llm:total.concurrency=1", "other:total.rate=100/s");
        QuotaRequest shadow = REQUEST.maxWait(Duration.ZERO);
        QuotaRequest enforced = QuotaRequest.of("llm");
        acquirePermit(enforced);

        for (QuotaRequest request : List.of(
                enforced.and(REQUEST),
                enforced.and(shadow),
                shadow.and(enforced).priority(Priority.HIGH),
                shadow.and(QuotaRequest.of("other")).and(enforced.maxWait(Duration.ofSeconds(5))))) {
            assertThat(quotas.acquireAsync(request)).as("%s", request).isNotDone();
        }
        for (QuotaRequest request : List.of(
                enforced.and(shadow).maxWait(Duration.ZERO),
                enforced.maxWait(Duration.ZERO).and(REQUEST),
                enforced.and(REQUEST.maxWait(Duration.ofMinutes(1)))
                        .caller(Caller.none().withMaxWait(Duration.ZERO)))) {
            assertThat(quotas.acquireAsync(request)).as("%s", request).isCompletedExceptionally();
        }

        quotas.set("q", "mode", "enforce");
        assertThat(quotas.acquireAsync(enforced.and(shadow))).isCompletedExceptionally();
    }

    @Test
    void keySnapshotCountsCallsThatWouldHaveBeenRefused() {
        configureQuotas("mode=shadow", "per-key.rate=2/min");
        for (int i = 0; i < 5; i++) {
            assertThat(tryCall(REQUEST.key("a"))).isTrue();
        }

        assertThat(quotas.snapshot("q", "a").recentCalls()).isEqualTo(5);
        assertThat(quotas.snapshot("q", "a").recentRefusals()).isEqualTo(3);
        assertThat(quotas.stats("q").refused(Priority.NORMAL, Reason.LIMIT)).isZero();
    }

    @Test
    void admitsPausedKeyAndCountsItsCalls() {
        configureQuotas("mode=shadow", "keys.a.mode=paused");

        assertThat(tryCall(REQUEST.key("a"))).isTrue();
        assertThat(tryCall(REQUEST.key("a").or(REQUEST.key("b")))).isTrue();
        assertThat(quotas.snapshot("q", "a").recentRefusals()).isEqualTo(2);
        assertThat(quotas.snapshot("q", "a").mode()).isEqualTo("shadow");

        quotas.set("q", "mode", "enforce");
        quotas.set("q", "per-key.mode", "shadow");
        assertThat(tryCall(REQUEST.key("a"))).isFalse();
    }
}
