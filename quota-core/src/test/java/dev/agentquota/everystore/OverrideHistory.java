package dev.agentquota.everystore;

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Attempt;
import dev.agentquota.Balance;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.Quotas;
import dev.agentquota.everystore.ScenarioRunner.ScenarioNodes;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;

/**
 * A random history of an operator's changes under load: overrides of another period, burst and algorithm, their undo
 * and expiry, shadow mode, and pauses beside alternatives. Each step checks the guarantee of its change.
 */
final class OverrideHistory {
    private static final int STEP_COUNT = 16;
    private static final int BUDGET = 100;
    private static final int CREDIT = 20;
    private static final List<String> RATES = List.of(
            "18000 tokens/h",
            "60000 tokens/min",
            "3 tokens/min",
            "10 tokens/s burst 5000",
            "2 tokens/s",
            "900 tokens/min sliding-window",
            "40000 tokens/h fixed-window",
            "5 tokens/s fixed-window",
            "700 tokens/min leaky-bucket");

    private final ScenarioNodes nodes;
    private final SplittableRandom random;
    private final List<String> trace = new ArrayList<>();

    OverrideHistory(ScenarioNodes nodes, int seed) {
        this.nodes = nodes;
        this.random = new SplittableRandom(seed);
        nodes.startNodes(
                builder -> builder.quota("rate", q -> q.totalRate("10 tokens/s").perKeyRate("10 tokens/s"))
                        .quota("budget", q -> q.perKeyRate(BUDGET + " usd/month"))
                        .quota("main", q -> q.totalConcurrency(1))
                        .quota("spare", q -> q.totalConcurrency(1)));
    }

    void run() {
        try {
            for (int step = 0; step < STEP_COUNT; step++) {
                switch (random.nextInt(6)) {
                    case 0 -> tryBudgetInShadowMode("key" + step);
                    case 1 -> pauseBesideAlternative();
                    default -> overrideAndUndoRate();
                }
            }
        } catch (AssertionError e) {
            throw new AssertionError(e.getMessage() + "\nafter " + String.join("\n", trace), e);
        }
    }

    /** Lifts one of the two limits and changes the other, so that only the changed one can block. */
    private void overrideAndUndoRate() {
        boolean isTotal = random.nextBoolean();
        String setting = isTotal ? "total.rate" : "per-key.rate";
        String liftedSetting = isTotal ? "per-key.rate" : "total.rate";
        changeSetting("rate", liftedSetting, "unlimited");
        for (int count = 1 + random.nextInt(2); count > 0; count--) {
            changeSetting("rate", setting, pickRandom(RATES));
            verifyCallPassesWithinOnePeriod(isTotal);
            exhaustRate(isTotal);
        }
        if (random.nextBoolean()) {
            changeSetting("rate", setting, null);
        } else {
            expireOverride(setting, isTotal);
        }
        verifyCallPassesWithinOnePeriod(isTotal);
        changeSetting("rate", liftedSetting, null);
    }

    private void expireOverride(String setting, boolean isTotal) {
        changeSetting("rate", setting, null);
        String value = pickRandom(RATES);
        trace.add(setting + " = " + value + " for 2 s");
        pickNode().set("rate", setting, value, Duration.ofSeconds(2));
        awaitEqualSettings("rate");
        exhaustRate(isTotal);
        advanceClock(Duration.ofSeconds(2));
        awaitEqualSettings("rate");
    }

    private QuotaSnapshot.Use readRate(boolean isTotal) {
        return (isTotal
                        ? nodes.getLast().snapshot("rate").total()
                        : nodes.getLast().snapshot("rate", "acme").limits())
                .getFirst();
    }

    private void exhaustRate(boolean isTotal) {
        tryCall(QuotaRequest.of("rate")
                .key("acme")
                .cost("tokens", Math.floor(readRate(isTotal).remaining())));
    }

    private void verifyCallPassesWithinOnePeriod(boolean isTotal) {
        QuotaRequest request = QuotaRequest.of("rate").key("acme").cost("tokens", 1);
        QuotaExceededException refusal = tryCall(request);
        if (refusal != null) {
            Duration retryAfter = refusal.retryAfter().orElseThrow();
            assertThat(retryAfter).isLessThanOrEqualTo(readRate(isTotal).period());
            advanceClock(retryAfter);
            assertThat(tryCall(request)).isNull();
        }
    }

    private void tryBudgetInShadowMode(String key) {
        String modeSetting = pickRandom(List.of("mode", "per-key.mode", "keys." + key + ".mode"));
        pickNode().credit("budget", key, CREDIT + " usd", "payment-" + key);
        changeSetting("budget", modeSetting, "shadow");
        changeSetting("budget", "per-key.rate", pickRandom(List.of("10 usd/month", "0 usd/month")));
        int spent = 0;
        for (int count = 1 + random.nextInt(5); count > 0; count--) {
            int cost = 11 + random.nextInt(8);
            try (Attempt attempt =
                    pickNode().tryAcquire(QuotaRequest.of("budget").key(key).cost("usd", 6))) {
                attempt.permit().settle("usd", cost);
            }
            spent += cost;
        }
        // A call does not wait for its shadow claim.
        int expectedSpent = spent;
        await().pollInterval(Duration.ofMillis(5))
                .untilAsserted(
                        () -> assertThat(readBalance(key).spent().doubleValue()).isEqualTo(expectedSpent));
        changeSetting("budget", "per-key.rate", null);
        changeSetting("budget", modeSetting, null);

        assertThat(readBalance(key).credit().doubleValue()).isEqualTo(CREDIT);
        assertThat(readBalance(key).remaining().doubleValue()).isEqualTo(BUDGET + CREDIT - spent);
    }

    private Balance readBalance(String key) {
        return pickNode().balance("budget", key, "usd");
    }

    private void pauseBesideAlternative() {
        String quota = pickRandom(List.of("main", "spare"));
        boolean pausesKey = random.nextBoolean();
        String setting = pausesKey ? "keys.acme.mode" : "mode";
        changeSetting(quota, setting, "paused");
        Quotas node = pickNode();
        try (Attempt attempt = node.tryAcquire(
                QuotaRequest.of("main").key("acme").or(QuotaRequest.of("spare").key("acme")))) {
            if (pausesKey) {
                assertThat(attempt.refusal().map(QuotaExceededException::reason))
                        .contains(Reason.PAUSED);
            } else {
                assertThat(attempt.permit().choice()).isEqualTo(quota.equals("main") ? 1 : 0);
            }
        }
        changeSetting(quota, setting, null);
    }

    /** Sets an override, or removes it if {@code value} is null, and waits until every node has the change. */
    private void changeSetting(String quota, String setting, String value) {
        trace.add(quota + " " + setting + " = " + value);
        Quotas node = pickNode();
        node.unset(quota, setting);
        if (value != null) {
            node.set(quota, setting, value);
        }
        awaitEqualSettings(quota);
    }

    /** A snapshot is also ordered after its node's earlier writes. */
    private void awaitEqualSettings(String quota) {
        await().pollInterval(Duration.ofMillis(2))
                .pollInSameThread()
                .until(() -> nodes.getFirst()
                        .snapshot(quota)
                        .settings()
                        .equals(nodes.getLast().snapshot(quota).settings()));
    }

    /** Returns the refusal, or null if the call was admitted. */
    private QuotaExceededException tryCall(QuotaRequest request) {
        try (Attempt attempt = nodes.getLast().tryAcquire(request)) {
            trace.add(request + (attempt.admitted() ? " is admitted" : " is refused"));
            return attempt.refusal().orElse(null);
        }
    }

    private void advanceClock(Duration duration) {
        trace.add("advance " + duration);
        nodes.clock.jumpTo(nodes.clock.getInstant().plus(duration));
    }

    private Quotas pickNode() {
        return random.nextBoolean() ? nodes.getFirst() : nodes.getLast();
    }

    private <T> T pickRandom(List<T> choices) {
        return choices.get(random.nextInt(choices.size()));
    }
}
