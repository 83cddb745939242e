package dev.agentquota.everystore;

import dev.agentquota.Priority;
import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.everystore.SimulatedCall.State;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.TreeMap;
import java.util.function.Consumer;
import java.util.function.Predicate;

/**
 * A random history of about two hours around midnight. Users act in bursts that race with each other and with the
 * scheduler. After each burst the nodes become quiescent and are {@linkplain InvariantChecker checked}; then an operator acts or
 * the clock advances.
 */
final class RandomHistory implements AutoCloseable {
    private static final int TICK_COUNT = 14;
    private static final int STEPS_PER_BURST = 12;
    private static final int MAX_COST = 5;

    private static final List<Instant> MIDNIGHTS =
            List.of(Instant.parse("2024-01-31T00:00:00Z"), Instant.parse("2024-02-01T00:00:00Z"));
    private static final List<List<String>> QUOTA_COMBINATIONS = List.of(
            List.of("budget"),
            List.of("budget"),
            List.of("budget", "model"),
            List.of("model"),
            List.of("far"),
            List.of("plain"));
    private static final List<String> CALLER_TIERS = List.of("", "", "pro", "Pro", "trial", "uncapped", "unlisted");

    private record Step(int weight, Runnable action) {}

    private final String name;
    private final SplittableRandom random;
    private final List<Quotas> nodes = new ArrayList<>();
    private final SteppingClock clock;
    private final ReferenceModel model;
    private final CallDriver driver;
    private final InvariantChecker checker;

    RandomHistory(String name, int seed, Consumer<QuotasBuilder> store, int nodeCount, boolean shared) {
        this.name = name;
        random = new SplittableRandom(seed);
        clock = new SteppingClock(
                pickRandom(MIDNIGHTS).minus(SteppingClock.TICK.multipliedBy(random.nextInt(4, TICK_COUNT))));
        model = new ReferenceModel(clock.getInstant());
        driver = new CallDriver(model);
        checker = new InvariantChecker(model, nodes, clock, shared);
        for (int i = 0; i < nodeCount; i++) {
            QuotasBuilder builder = Quotas.builder().timeSource(clock);
            ReferenceSettings.configureQuotas(builder);
            store.accept(builder);
            nodes.add(builder.build());
        }
    }

    private List<Step> createUserSteps() {
        Predicate<SimulatedCall> admitted = call -> call.permit != null;
        // A call with a short max-wait would fail if it could not reacquire its slots in time.
        Predicate<SimulatedCall> maySuspend =
                call -> call.state == State.RUNNING && call.parameters.maxWait().equals(SimulatedCall.LONG_MAX_WAIT);
        return List.of(
                new Step(30, this::submitRandomCall),
                createCallStep(
                        5,
                        call -> call.state == State.ACQUIRING
                                && !call.parameters.estimates().isEmpty(),
                        driver::cancelCall),
                createCallStep(14, admitted.and(call -> !call.closed), this::settleCall),
                createCallStep(4, admitted, this::settleCall),
                createCallStep(24, admitted.and(call -> !call.closed), driver::closeCall),
                createCallStep(1, admitted, driver::closeCall),
                createCallStep(4, maySuspend, driver::releaseWhileAsync),
                createCallStep(3, maySuspend, driver::releaseWhile),
                createCallStep(5, maySuspend.and(call -> call.permit.shouldYield()), driver::runCheckpoint),
                createCallStep(8, call -> call.state == State.SUSPENDED, driver::resumeCall));
    }

    private List<Step> createOperatorSteps() {
        return List.of(
                new Step(10, this::setRandomOverride),
                new Step(2, this::unsetRandomOverride),
                new Step(3, this::moveKeyToTier),
                new Step(3, this::resetRandomUsage));
    }

    void run() {
        try {
            for (int tick = 0; tick < TICK_COUNT; tick++) {
                for (int burst = 0; burst < 2; burst++) {
                    runRandomSteps(createUserSteps(), STEPS_PER_BURST);
                    runRandomSteps(createOperatorSteps(), 1);
                }
                advanceTick();
            }
            endAllCalls();
        } catch (AssertionError | RuntimeException e) {
            throw new AssertionError(name + ": " + e.getMessage() + "\nafter this history:\n" + model.getTrace(), e);
        }
    }

    private void runRandomSteps(List<Step> steps, int count) {
        List<Runnable> actions = steps.stream()
                .flatMap(step -> Collections.nCopies(step.weight(), step.action()).stream())
                .toList();
        for (int i = 0; i < count; i++) {
            pickRandom(actions).run();
        }
        checker.awaitQuiescence();
    }

    private Step createCallStep(int weight, Predicate<SimulatedCall> eligible, Consumer<SimulatedCall> action) {
        return new Step(weight, () -> {
            List<SimulatedCall> calls = model.findCalls(eligible);
            // Always consume a random number, so that a race affects the rest of the history as little as possible.
            double randomFraction = random.nextDouble();
            if (!calls.isEmpty()) {
                action.accept(calls.get((int) (randomFraction * calls.size())));
            }
        });
    }

    private void submitRandomCall() {
        List<String> quotas = pickRandom(QUOTA_COMBINATIONS);
        Map<String, Integer> estimates = new TreeMap<>();
        for (String quota : quotas) {
            if (!quota.equals("plain")) {
                estimates.put(quota.equals("model") ? "tokens" : "usd", random.nextInt(MAX_COST + 1));
            }
        }
        // The request count is never refunded, so a call without an estimate must not time out just as it is admitted.
        int acquireMode = random.nextInt(estimates.isEmpty() ? 3 : 5);
        SimulatedCall.Parameters parameters = new SimulatedCall.Parameters(
                quotas,
                pickRandom(ReferenceSettings.KEYS),
                pickRandom(CALLER_TIERS),
                pickRandom(List.of(Priority.values())),
                estimates,
                pickRandom(List.of(0, 0, 2, 7)),
                acquireMode == 4 ? ReferenceSettings.AGING : SimulatedCall.LONG_MAX_WAIT);
        switch (acquireMode) {
            case 0 -> driver.tryAcquire(pickRandom(nodes), parameters);
            case 1 -> driver.acquire(pickRandom(nodes), parameters);
            default -> driver.acquireAsync(pickRandom(nodes), parameters);
        }
    }

    private void settleCall(SimulatedCall call) {
        List<String> units = List.copyOf(call.parameters.estimates().keySet());
        if (!units.isEmpty()) {
            driver.settleCall(call, pickRandom(units), random.nextInt(2 * MAX_COST));
        }
    }

    private void setRandomOverride() {
        ReferenceSettings.ScopedLimit baseLimit = pickRandom(ReferenceSettings.OVERRIDABLE_LIMITS);
        int minAmount = baseLimit.kind() == ModelLimitType.SLOTS || baseLimit.kind() == ModelLimitType.REQUESTS_HOUR
                ? 1
                : MAX_COST;
        ReferenceSettings.ScopedLimit limit = baseLimit.withAmount(random.nextInt(minAmount, 2 * baseLimit.amount()));
        String value = limit.kind().formatLimit(limit.amount());
        Instant expiresAt = random.nextBoolean()
                ? null
                : computeExpiry(
                        model.getCurrentTime().plus(SteppingClock.TICK.multipliedBy(random.nextInt(1, 4))),
                        limit.quota());
        model.changeSettings(
                "override " + limit + " until " + expiresAt, settings -> settings.setOverride(limit, expiresAt));
        if (expiresAt == null) {
            pickRandom(nodes).set(limit.quota(), limit.getSettingPath(), value);
        } else {
            pickRandom(nodes)
                    .set(limit.quota(), limit.getSettingPath(), value, Duration.between(clock.getInstant(), expiresAt));
        }
    }

    private void unsetRandomOverride() {
        ReferenceSettings.ScopedLimit limit = pickRandom(ReferenceSettings.OVERRIDABLE_LIMITS);
        model.changeSettings(
                "unset " + limit.quota() + " " + limit.getSettingPath(), settings -> settings.unsetOverride(limit));
        pickRandom(nodes).unset(limit.quota(), limit.getSettingPath());
    }

    private void moveKeyToTier() {
        String key = pickRandom(ReferenceSettings.KEYS);
        String tier = random.nextBoolean() ? pickRandom(ReferenceSettings.TIERS) : null;
        model.changeSettings("move " + key + " to " + tier, settings -> settings.assignTier(key, tier));
        if (tier == null) {
            pickRandom(nodes).unset("budget", "keys[" + key + "].tier");
        } else {
            pickRandom(nodes).set("budget", "keys[" + key + "].tier", tier);
        }
    }

    private void resetRandomUsage() {
        String quota = pickRandom(ReferenceSettings.QUOTA_NAMES);
        String key = random.nextBoolean() ? pickRandom(ReferenceSettings.KEYS) : null;
        model.resetUsage(quota, key);
        if (key == null) {
            pickRandom(nodes).resetAllUsage(quota);
        } else {
            pickRandom(nodes).resetUsage(quota, key);
        }
    }

    private void advanceTick() {
        Instant tick = model.advanceTick();
        clock.jumpTo(tick);
        checker.awaitQuiescence();
        for (String quota : ReferenceSettings.QUOTA_NAMES) {
            if (model.expireOverrides(computeExpiry(tick, quota))) {
                model.appendTrace("overrides of " + quota + " expire");
                clock.jumpTo(computeExpiry(tick, quota));
                checker.awaitQuiescence();
            }
        }
    }

    /**
     * Returns the expiry time of the overrides of {@code quota}. Each quota has its own offset within a tick, at which
     * nothing else changes.
     */
    private static Instant computeExpiry(Instant tick, String quota) {
        return tick.plusSeconds(20L * (1 + ReferenceSettings.QUOTA_NAMES.indexOf(quota)));
    }

    /** Ends all calls. Afterwards every slot must be free in both the model and the store. */
    private void endAllCalls() {
        model.findCalls(call -> call.state == State.ACQUIRING).forEach(driver::cancelCall);
        checker.awaitQuiescence();
        model.findCalls(call -> call.permit != null && !call.closed).forEach(driver::closeCall);
        model.findCalls(call -> call.state == State.SUSPENDED).forEach(driver::resumeCall);
        checker.awaitQuiescence();
    }

    private <T> T pickRandom(List<T> choices) {
        return choices.get(random.nextInt(choices.size()));
    }

    @Override
    public void close() {
        nodes.forEach(Quotas::close);
    }
}
