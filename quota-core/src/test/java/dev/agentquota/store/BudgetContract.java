package dev.agentquota.store;

import static java.time.Duration.ofDays;
import static java.time.Duration.ofHours;
import static java.time.Duration.ofMinutes;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.tuple;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.Scope;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** The budget and override behavior required of every store, tested through the public API with a manual clock. */
public abstract class BudgetContract extends StoreContract {
    private static QuotaRequest createUsdRequest(double estimate) {
        return REQUEST.cost("usd", estimate);
    }

    private List<String> getTotalLimits() {
        return quotas.snapshot("q").total().stream()
                .map(QuotaSnapshot.Use::limit)
                .toList();
    }

    private double getTotalUsage() {
        return quotas.snapshot("q").total().get(0).used();
    }

    @Test
    void countsSettlementAfterSlotIsReacquired() {
        configureQuota(q -> q.totalRate("50 usd/day").totalConcurrency(2));
        for (int call = 0; call < 5; call++) {
            try (Permit permit = acquirePermit(createUsdRequest(1))) {
                permit.releaseWhile(() -> {});
                permit.settle("usd", 10);
            }
        }
        assertThat(getTotalUsage()).isEqualTo(50);
        assertThat(tryCall(createUsdRequest(1))).isFalse();
    }

    @ParameterizedTest
    @CsvSource({"10, 10", "1, 3", "3, 3"})
    void firstSettlementAfterCloseChargesExcessWithoutRefund(double actual, double expectedCharge) {
        configureQuota(q -> q.totalRate("50 usd/day, 50 usd/h"));
        Permit permit = acquirePermit(createUsdRequest(3));
        permit.close();
        permit.settle("usd", actual);
        permit.settle("usd", 40);
        assertThat(quotas.snapshot("q").total())
                .extracting(QuotaSnapshot.Use::used)
                .containsExactly(expectedCharge, expectedCharge);
        assertThat(quotas.stats("q").spent()).containsEntry("usd", expectedCharge);
    }

    @Test
    void shortPeriodMoneyLimitIsNotExceededWithinOnePeriod() {
        configureQuota(q -> q.totalRate("3 usd/h"));
        int admittedCount = 0;
        for (int minute = 0; minute < 60; minute++) {
            admittedCount += callUntilRefused(createUsdRequest(0.5));
            time.advance(ofMinutes(1));
        }
        assertThat(admittedCount).isEqualTo(6);
    }

    @Test
    void admitsZeroCostCallWhenBudgetIsInDebt() {
        configureQuota(q -> q.totalRate("10 usd/day"));
        try (Permit permit = acquirePermit(createUsdRequest(1))) {
            permit.settle("usd", 12.5);
        }
        assertThat(tryCall(createUsdRequest(0))).isTrue();
        assertThat(tryCall(createUsdRequest(0.01))).isFalse();
    }

    @Test
    void spendOnUnlimitedTierCountsAfterMoveToLimitedTier() {
        configureQuota(q -> q.set("tiers.enterprise.rate", "unlimited").set("tiers.pro.rate", "100 usd/month"));
        assertThat(tryCall(createUsdRequest(162).key("acme").tier("enterprise")))
                .isTrue();
        assertThat(quotas.snapshot("q", "acme").limits()).isEmpty();
        assertThat(expectRefusal(createUsdRequest(1).key("acme").tier("pro")).limit())
                .isEqualTo("100 usd/month");
    }

    @ParameterizedTest
    @CsvSource({
        "total.rate, total.rate, unlimited",
        "per-key.rate, keys.acme.rate, unlimited",
        "per-key.rate, mode, shadow"
    })
    void countsSpendWhileBudgetIsSuspended(String budget, String setting, String suspension) {
        configureQuota(q -> q.set(budget, "1/h, 100 usd/month"));
        quotas.set("q", setting, suspension, ofDays(1));
        for (int call = 0; call < 3; call++) {
            assertThat(tryCall(createUsdRequest(30).key("acme"))).isTrue();
        }
        quotas.snapshot("q");
        quotas.snapshot("q");
        time.advance(ofDays(1));
        assertThat(expectRefusal(createUsdRequest(11).key("acme")).limit()).isEqualTo("100 usd/month");
        assertThat(tryCall(createUsdRequest(10).key("acme"))).isTrue();
    }

    @Test
    void dailyOverrideCoexistsWithMonthlyBudget() {
        configureQuota(q -> q.totalRate("100 usd/month"));
        assertThat(tryCall(createUsdRequest(90))).isTrue();
        quotas.set("q", "total.rate", "10 usd/day", ofDays(3));
        assertThat(tryCall(createUsdRequest(9))).isTrue();
        time.advance(ofDays(1));
        assertThat(expectRefusal(createUsdRequest(9)).limit()).isEqualTo("100 usd/month");
        time.advance(ofDays(2));
        assertThat(getTotalLimits()).containsExactly("100 usd/month");
        assertThat(getTotalUsage()).isEqualTo(99);
    }

    @Test
    void debtOnWindowAddedAfterAdmissionExpiresWithWindow() {
        configureQuota(q -> q.totalRate("100 usd/h"));
        Permit permit = acquirePermit(createUsdRequest(1));
        quotas.set("q", "total.rate", "10 usd/month");
        assertThat(tryCall(createUsdRequest(1))).isTrue();
        quotas.resetAllUsage("q");
        permit.settle("usd", 20);
        assertThat(expectRefusal(createUsdRequest(1)).retryAfter()).contains(ofDays(31));
    }

    @Test
    void overrideKeepsUnrelatedLimits() {
        configureQuota(q -> q.totalRate("100/s, 900 usd/month"));
        quotas.set("q", "total.rate", "5/s");
        assertThat(quotas.set("q", "total.rate", "20 usd/day").after()).isEqualTo("5/s, 20 usd/day");
        assertThat(getTotalLimits()).containsExactlyInAnyOrder("900 usd/month", "5/s", "20 usd/day");
        assertThat(quotas.snapshot("q").settings()).containsEntry("total.rate", "900 usd/month, 5/s, 20 usd/day");
        assertThat(quotas.unset("q", "total.rate")).isPresent();
        assertThat(getTotalLimits()).containsExactly("100/s", "900 usd/month");
    }

    @Test
    void eachLimitHasOnePermanentAndOneTimedOverride() {
        configureQuota(q -> q.totalRate("100/s, 900 usd/month"));
        quotas.set("q", "total.rate", "50/s");
        quotas.set("q", "total.rate", "20/s, 5 usd/day", ofHours(3));
        quotas.set("q", "total.rate", "10/s", ofHours(1));
        assertThat(getTotalLimits()).containsExactlyInAnyOrder("900 usd/month", "10/s", "5 usd/day");
        time.advance(ofHours(1));
        assertThat(getTotalLimits()).containsExactlyInAnyOrder("900 usd/month", "50/s", "5 usd/day");
        time.advance(ofHours(2));
        assertThat(getTotalLimits()).containsExactlyInAnyOrder("900 usd/month", "50/s");
    }

    @Test
    void timedOverrideEndsOnExpiryOrPermanentWrite() {
        configureQuota(q -> q.totalRate("100/s"));
        quotas.set("q", "mode", "shadow");
        quotas.set("q", "mode", "paused", ofHours(1));
        assertThat(quotas.snapshot("q").overrides())
                .extracting(QuotaSnapshot.Overridden::value, QuotaSnapshot.Overridden::replaces)
                .containsExactly(tuple("shadow", null), tuple("paused", "shadow"));
        time.advance(ofHours(1));
        assertThat(quotas.snapshot("q").mode()).isEqualTo("shadow");
        quotas.set("q", "mode", "paused", ofHours(1));
        quotas.set("q", "mode", "enforce");
        assertThat(quotas.snapshot("q").mode()).isEqualTo("enforce");
        assertThat(quotas.snapshot("q").overrides()).hasSize(1);
    }

    @Test
    void unqualifiedUnlimitedEndsAtNextWrite() {
        configureQuota(q -> q.totalRate("100/s, 900 usd/month"));
        quotas.set("q", "total.rate", "unlimited");
        assertThat(getTotalLimits()).isEmpty();
        quotas.set("q", "total.rate", "5/s", ofHours(1));
        assertThat(getTotalLimits()).containsExactlyInAnyOrder("900 usd/month", "5/s");
        quotas.set("q", "total.rate", "unlimited usd/month");
        quotas.set("q", "total.rate", "6/s");
        assertThat(getTotalLimits()).containsExactly("6/s");
    }

    @Test
    void refusesExhaustedBudgetImmediatelyDespiteQueue() {
        configureQuota(q -> q.totalConcurrency(1).perKeyRate("1/day"));
        try (Permit running = acquirePermit(REQUEST.key("spent"))) {
            CompletableFuture<Permit> queuedCall = quotas.acquireAsync(REQUEST.key("other"));
            await().until(() -> quotas.stats("q").waiting(Priority.NORMAL) == 1);
            assertThat(expectRefusal(REQUEST.key("spent")).retryAfter()).contains(ofDays(1));
            assertThatThrownBy(() -> quotas.acquire(REQUEST.key("spent"))).hasMessageContaining("LIMIT (1/day)");
            assertThat(quotas.acquireAsync(REQUEST.key("spent")))
                    .failsWithin(ofMinutes(1))
                    .withThrowableThat()
                    .withMessageContaining("LIMIT (1/day)");
            queuedCall.cancel(false);
        }
    }

    @Test
    void appliesMaxKeysPerTier() {
        configureQuota(
                q -> q.perKeyRate("5/month").set("tiers.pro.rate", "50/month").set("max-keys", "2"));
        assertThat(Stream.of("a", "b", "c").map(key -> tryCall(REQUEST.key(key))))
                .containsExactly(true, true, false);
        assertThat(quotas.snapshot("q", "c").status()).contains("max-keys");
        assertThat(quotas.snapshot("q", "a").status()).startsWith("Calls pass");
        assertThat(Stream.of("d", "a", "e").map(key -> tryCall(REQUEST.key(key).tier("pro"))))
                .containsExactly(true, true, false);
        assertThat(tryCall(REQUEST.key("c")))
                .as("key a no longer counts in the default tier")
                .isTrue();
    }

    @Test
    void resetAllUsageAppliesToEveryTier() {
        configureQuota(q -> q.perKeyRate("1/s").set("tiers.pro.rate", "1/month").set("max-keys", "1"));
        assertThat(callUntilRefused(REQUEST.key("a").tier("pro"))).isEqualTo(1);
        quotas.resetAllUsage("q");
        time.advance(ofHours(1));
        assertThat(tryCall(REQUEST.key("b").tier("pro"))).isTrue();
    }

    @Test
    void snapshotShowsEffectiveTierOfKey() {
        configureQuota(q -> q.perKeyRate("5/min")
                .set("tiers.pro.rate", "50/min")
                .set("tiers.free", "")
                .set("key-by", "tenant"));
        assertThat(tryCall(REQUEST.key("acme").tier("PRO"))).isTrue();
        for (int other = 0; other < 1200; other++) {
            tryCall(REQUEST.key("other" + other / 2));
        }
        assertThat(quotas.snapshot("q", "acme").limits())
                .extracting(QuotaSnapshot.Use::limit)
                .containsExactly("50/min");
        time.advance(ofHours(2));
        assertThat(quotas.snapshot("q", "acme").tier()).isEqualTo("pro");
        try (Scope scope = Caller.tenant("acme").withTier("free").enter()) {
            assertThat(quotas.snapshot("q", "acme").tier()).isEqualTo("free");
            assertThat(quotas.snapshot("q", "other1").tier()).isNull();
        }
    }
}
