package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowableOfType;
import static org.awaitility.Awaitility.await;

import dev.agentquota.QuotaExceededException.Reason;
import java.sql.SQLException;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/** Tests per-key settings that are loaded from a {@code KeySettingsSource}. */
class KeySettingsTest extends QuotaTestBase {

    private static final QuotaRequest ACME = REQUEST.key("acme");

    private final Map<String, Map<String, ?>> plans = new ConcurrentHashMap<>();
    private final List<String> lookedUpKeys = new CopyOnWriteArrayList<>();
    private final CountDownLatch slowLookupLatch = new CountDownLatch(1);
    private volatile boolean sourceDown;
    private volatile boolean onEventLoop;

    private void configurePlanSource(String... settings) {
        configureQuotas(
                builder -> builder.eventLoops(() -> onEventLoop).keySettings("plans", key -> {
                    Map<String, ?> plan = plans.getOrDefault(key, Map.of());
                    boolean fails = sourceDown;
                    lookedUpKeys.add(key);
                    if (key.startsWith("slow") || plan.containsKey("weight")) {
                        slowLookupLatch.await();
                    }
                    if (fails) {
                        throw new SQLException("The database is down");
                    }
                    return plan;
                }),
                Stream.concat(Stream.of("key-settings=plans"), Stream.of(settings))
                        .toArray(String[]::new));
    }

    @AfterEach
    void closeQuotas() {
        if (quotas != null) {
            quotas.close();
        }
    }

    private List<String> describeLimits(String key) {
        return quotas.snapshot("q", key).limits().stream()
                .map(use -> use.limit() + " " + use.layer())
                .toList();
    }

    @Test
    void sourceOverridesKeyEntriesButNotRuntimeOverrides() {
        configurePlanSource("per-key.rate=1/min", "tiers.pro.concurrency=7", "keys.acme.rate=2/min, 50/day");
        plans.put("acme", Map.of("Tier", "PRO", "RATE", " 3/min "));

        assertThat(describeLimits("acme"))
                .containsExactlyInAnyOrder("concurrency 7 configuration", "50/day configuration", "3/min source");
        assertThat(exhaustLimit(ACME)).isEqualTo(3);
        quotas.set("q", "keys.acme.rate", "5/min");
        assertThat(exhaustLimit(ACME)).isEqualTo(2);
        assertThat(lookedUpKeys).containsExactly("acme");
    }

    @Test
    void sourceTierOverridesCallerTierAndUnknownTierUsesPerKey() {
        configurePlanSource("per-key.rate=1/min", "tiers.pro.rate=5/min");
        plans.put("acme", Map.of("tier", "legacy"));
        plans.put("blank", Collections.singletonMap("tier", null));

        assertThat(exhaustLimit(ACME.tier("pro"))).isEqualTo(1);
        assertThat(exhaustLimit(REQUEST.key("blank").tier("pro"))).isEqualTo(5);
    }

    @Test
    void refreshesSettingsInBackgroundAfterOneMinute() {
        configurePlanSource();
        plans.put("acme", Map.of("rate", "100/day"));
        assertThat(tryCall(ACME)).isTrue();
        plans.put("acme", Map.of("mode", "paused", "weight", 2));
        advanceSeconds(59);
        assertThat(tryCall(ACME)).isTrue();
        assertThat(lookedUpKeys).hasSize(1);

        advanceSeconds(1);
        assertThat(exhaustLimit(ACME)).isEqualTo(98);
        slowLookupLatch.countDown();

        await().until(() -> quotas.snapshot("q", "acme").mode().equals("paused"));
        assertThat(expectRefusal(ACME).reason()).isEqualTo(Reason.PAUSED);
        assertThat(lookedUpKeys).hasSize(2);
    }

    @Test
    void slowLookupsDelayNoOtherKeyAndTimeOutTwoSecondsAfterMaxWait() {
        configurePlanSource("max-wait=5s");
        List<CompletableFuture<Permit>> slowCalls = IntStream.range(0, 200)
                .mapToObj(i -> quotas.acquireAsync(REQUEST.key("slow" + i % 100)))
                .toList();
        assertThat(tryCall(ACME)).isTrue();

        advanceSeconds(6.9);
        assertThat(slowCalls).noneMatch(CompletableFuture::isDone);
        advanceSeconds(0.1);
        assertThat(slowCalls).allMatch(call -> getRefusalReason(call) == Reason.STORE_UNAVAILABLE);

        slowLookupLatch.countDown();
        assertThat(tryCall(REQUEST.key("slow1"))).isTrue();
        assertThat(lookedUpKeys).doesNotHaveDuplicates();
    }

    @Test
    void lookupTimeBeyondTwoSecondsCountsAgainstMaxWait() {
        configurePlanSource("max-wait=5s", "total.concurrency=1");
        acquirePermit(ACME);
        CompletableFuture<Permit> call = quotas.acquireAsync(REQUEST.key("slow"));
        advanceSeconds(4);
        slowLookupLatch.countDown();
        await().until(() -> getWaiterCount() == 1);

        advanceSeconds(3);

        await().until(call::isDone);
        assertThat(getRefusalReason(call)).isEqualTo(Reason.TIMEOUT);
    }

    @Test
    void refusesInsteadOfBlockingEventLoop() {
        configurePlanSource();
        onEventLoop = true;

        assertThat(expectBlockingRefusal(REQUEST.key("slow")).reason()).isEqualTo(Reason.STORE_UNAVAILABLE);
        slowLookupLatch.countDown();
        await().until(() -> tryCall(REQUEST.key("slow")));
    }

    private QuotaExceededException expectBlockingRefusal(QuotaRequest request) {
        return catchThrowableOfType(
                QuotaExceededException.class, () -> quotas.acquire(request.maxWait(Duration.ofDays(1))));
    }

    @Test
    void failedLookupUsesCachedSettingsOrRefuses() {
        configurePlanSource();
        plans.put("acme", Map.of("rate", "3/day"));
        sourceDown = true;
        assertThat(expectBlockingRefusal(ACME)).hasMessageContaining("STORE_UNAVAILABLE (key-settings plans)");
        assertThat(quotas.snapshot("q", "acme").status()).contains("has not answered");

        sourceDown = false;
        assertThat(tryCall(ACME)).isTrue();
        sourceDown = true;
        quotas.reload("q", "acme");
        assertThat(tryCall(ACME)).isTrue();

        sourceDown = false;
        for (Map<String, String> invalidPlan :
                List.of(Map.of("rate", "lots"), Map.of("rat", "9/day"), Map.of("renews-on", "32"))) {
            plans.put("acme", invalidPlan);
            quotas.reload("q", "acme");
            assertThat(describeLimits("acme")).containsExactly("3/day source");
        }
    }

    @Test
    void stalledReloadBlocksCallsForAtMostTwoSeconds() {
        configurePlanSource();
        assertThat(tryCall(ACME)).isTrue();
        plans.put("acme", Map.of("weight", 2));
        quotas.reload("q", "acme");

        CompletableFuture<Permit> call = quotas.acquireAsync(ACME);
        assertThat(call).isNotDone();
        advanceSeconds(2);

        assertThat(call).isCompleted();
        assertThat(quotas.acquireAsync(ACME)).isCompleted();
    }

    @Test
    void staleLookupDoesNotOverwriteReloadedSettings() {
        configurePlanSource();
        plans.put("acme", Map.of("weight", 2));
        CompletableFuture<Permit> callBeforeReload = quotas.acquireAsync(ACME);
        await().until(() -> lookedUpKeys.size() == 1);
        plans.put("acme", Map.of("rate", "9/day"));
        quotas.reload("q", "acme");
        assertThat(tryCall(ACME)).isTrue();

        slowLookupLatch.countDown();
        callBeforeReload.join();

        assertThat(describeLimits("acme")).containsExactly("9/day source");
    }

    @Test
    void reloadAdmitsWaitersBlockedByOldPlan() {
        configurePlanSource();
        plans.put("acme", Map.of("concurrency", 1));
        acquirePermit(ACME);
        CompletableFuture<Permit> second = quotas.acquireAsync(ACME);
        assertThat(second).isNotDone();

        plans.put("acme", Map.of("concurrency", 2));
        quotas.reload("q", "acme");

        await().untilAsserted(() -> assertThat(second).isCompleted());
    }

    @Test
    void rejectsCallWithoutCostInUnitLimitedBySource() {
        configurePlanSource();
        plans.put("acme", Map.of("rate", "5 usd/month"));

        plans.put("slow", Map.of("rate", "5 usd/month"));
        CompletableFuture<Permit> first = quotas.acquireAsync(REQUEST.key("slow"));
        slowLookupLatch.countDown();

        assertThat(first.handle((permit, error) -> error).join()).isInstanceOf(IllegalArgumentException.class);
        assertThatThrownBy(() -> quotas.acquire(ACME)).hasMessageContaining("limits usd");
        assertThat(tryCall(ACME.cost("usd", 1)) && tryCall(REQUEST.key("other")))
                .isTrue();
        assertThatThrownBy(() -> quotas.acquire(REQUEST)).hasMessageContaining("has no key");
        assertThat(quotas.getDescriptor("q").units())
                .as("so that models must have a price")
                .containsExactly("usd");
    }

    @Test
    void closeRefusesCallsWaitingForLookup() {
        configurePlanSource();
        CompletableFuture<Permit> call = quotas.acquireAsync(REQUEST.key("slow"));
        quotas.close();
        await().until(call::isDone);
        assertThat(getRefusalReason(call)).isEqualTo(Reason.SHUTDOWN);
    }

    @Test
    void rejectsUnknownSourceAndInvalidSettings() {
        assertThatThrownBy(() -> configureQuotas("key-settings=plans"))
                .hasMessageContaining("no KeySettingsSource named 'plans'");
        configureQuotas("per-key.rate=1/s");
        assertThatThrownBy(() -> quotas.reload("q", "acme")).hasMessageContaining("no key-settings");
        assertThatThrownBy(() -> quotas.set("q", "keys.acme.renews-on", "0")).hasMessageContaining("from 1 to 31");
    }

    @Test
    void renewsOnIsSupportedInConfigurationAndOverrides() {
        configureQuotas("per-key.rate=1/month", "keys.acme.renews-on=17");
        quotas.set("q", "keys.bolt.renews-on", "3");

        assertThat(Stream.of("acme", "bolt", "other").map(REQUEST::key).map(call -> {
                    exhaustLimit(call);
                    return expectRefusal(call).retryAfter().orElseThrow().toDays();
                }))
                .containsExactly(16L, 2L, 31L);
    }

    @Test
    void tenantWithoutUserHasItsOwnKey() {
        configureQuotas("key-by=user", "per-key.rate=2/day");
        assertThat(exhaustLimit(REQUEST.caller(Caller.tenant("acme")))).isEqualTo(2);
        assertThat(quotas.snapshot("q", "acme/").limits().getFirst().used()).isEqualTo(2);
        assertThat(exhaustLimit(REQUEST.caller(Caller.tenant("acme").withUser("ann"))))
                .isEqualTo(2);
    }

    @Test
    void hungLookupsDelayNoOtherKeyAndTimeOutAfterTenSeconds() {
        configurePlanSource("per-key.rate=1/min");
        List<CompletableFuture<Permit>> hungCalls = IntStream.range(0, 300)
                .mapToObj(i -> quotas.acquireAsync(REQUEST.key("slow" + i)))
                .toList();
        assertThat(tryCall(ACME)).isTrue();

        advanceSeconds(9.9);
        assertThat(hungCalls).noneMatch(CompletableFuture::isDone);
        advanceSeconds(0.1);
        assertThat(hungCalls).allMatch(call -> getRefusalReason(call) == Reason.STORE_UNAVAILABLE);

        slowLookupLatch.countDown();
        assertThat(tryCall(REQUEST.key("slow0"))).isTrue();
    }

    @Test
    void hungRefreshesDelayNoOtherPlanChange() {
        configurePlanSource("per-key.rate=100/min");
        List<String> keys = IntStream.range(0, 32).mapToObj(i -> "key" + i).toList();
        keys.forEach(key -> tryCall(REQUEST.key(key)));
        tryCall(ACME);
        keys.forEach(key -> plans.put(key, Map.of("weight", "2")));
        plans.put("acme", Map.of("rate", "7/min"));

        advanceSeconds(60);
        assertThat(keys).allMatch(key -> tryCall(REQUEST.key(key)));
        await().until(() -> describeLimits("acme").equals(List.of("7/min source")));
    }

    @Test
    void chargesTenantAndUserWithoutKeyCollisions() {
        configureQuotas("key-by=user", "per-key.rate=2/day", "org:key-by=tenant", "org:per-key.rate=3/day");
        QuotaRequest combinedRequest = REQUEST.and(QuotaRequest.of("org"));
        assertThatThrownBy(() -> tryCall(REQUEST)).hasMessageContaining("which user");
        try (Scope tenant = Caller.tenant("acme").enter()) {
            for (int expectedCount = 2; expectedCount > 0; expectedCount--) {
                try (Scope user = Caller.none().withUser("u" + expectedCount).enter()) {
                    assertThat(exhaustLimit(combinedRequest)).isEqualTo(expectedCount);
                }
            }
        }
        assertThat(quotas.snapshot("q", "acme/u2").limits().get(0).used()).isEqualTo(2);

        assertThat(Stream.of(
                                Caller.tenant("a/b").withUser("c"),
                                Caller.tenant("a").withUser("b/c"),
                                Caller.tenant("a%2Fb").withUser("c"),
                                Caller.none().withUser("a/b/c"))
                        .map(caller -> exhaustLimit(REQUEST.caller(caller))))
                .containsOnly(2);
    }
}
