package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.SchedulingOracle.ModelCall;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/**
 * Runs random histories on random settings. After each step, a call with capacity may wait only if the {@link
 * SchedulingOracle} orders it behind a call without capacity, and no borrower may have overtaken an owner. Every call must be
 * admitted once the others end.
 */
@Timeout(120)
class WakeUpModelTest extends QuotaTestBase {
    private static final List<String> QUOTA_NAMES = List.of("q", "r");
    private static final List<List<String>> SETTING_OPTIONS = List.of(
            List.of("", "total.concurrency=2", "total.concurrency=5"),
            List.of("", "", "total.rate=3/s", "total.rate=4/s sliding-window", "total.rate=3/s leaky-bucket"),
            List.of("", "per-key.concurrency=1", "per-key.concurrency=2"),
            List.of("", "", "per-key.rate=1/s", "per-key.rate=3/2s fixed-window"),
            List.of("", "per-key.borrow=3x"),
            List.of("", "", "reserve.high=30%"));

    private record RunningCall(ModelCall call, Permit permit) {}

    private final List<String> settings = new ArrayList<>();
    private final List<CompletableFuture<Permit>> calls = new ArrayList<>();
    private final List<CompletableFuture<Void>> reacquisitions = new ArrayList<>();
    private final List<Runnable> resumeActions = new ArrayList<>();
    private final List<RunningCall> running = new ArrayList<>();
    private final Set<ModelCall> waiters = new LinkedHashSet<>();
    private final Map<String, Long> lastBorrowCounts = new HashMap<>();
    private final Map<String, Double> previousBorrowedSlots = new HashMap<>();
    private final List<String> orderViolations = new ArrayList<>();
    private SplittableRandom random;
    private long agingSeconds;

    static IntStream getSeeds() {
        return Seeds.of(60, 162, 342, 30845, 33884);
    }

    @ParameterizedTest
    @MethodSource("getSeeds")
    void noEligibleCallRemainsWaiting(int seed) {
        random = new SplittableRandom(seed);
        agingSeconds = seed % 3 == 0 ? 1 : 86_400;
        for (String quota : QUOTA_NAMES) {
            settings.add(quota + ":aging=" + agingSeconds + "s");
            settings.add(quota + ":max-wait=1day");
            SETTING_OPTIONS.stream()
                    .map(this::pickRandom)
                    .filter(line -> !line.isEmpty())
                    .forEach(line -> settings.add(quota + ":" + line));
            if (settings.stream().noneMatch(line -> line.startsWith(quota + ":total"))) {
                settings.removeIf(line -> line.matches(quota + ":.*(borrow|reserve).*"));
            }
        }
        configureQuotas(settings.toArray(String[]::new));
        for (int step = 0; step < 300; step++) {
            runRandomAction();
            waiters.stream().filter(call -> call.reacquiring).forEach(this::recordBorrowedSlots);
            assertInvariants(step);
            if (random.nextInt(3) == 0) {
                // Triggers a spurious wake-up of every queue.
                QUOTA_NAMES.forEach(quotas::resetAdaptations);
                assertInvariants(step);
            }
        }
        for (int round = 0; !waiters.isEmpty() || !running.isEmpty() || !resumeActions.isEmpty(); round++) {
            assertThat(round)
                    .as("rounds until all calls have completed, settings=%s", settings)
                    .isLessThan(2000);
            while (!resumeActions.isEmpty()) {
                removeRandom(resumeActions).run();
            }
            while (!running.isEmpty()) {
                removeRandom(running).permit().close();
            }
            advanceSeconds(0.25);
        }
        assertInvariants(300);
        assertThat(calls).allMatch(call -> call.isCancelled() || !call.isCompletedExceptionally());
        assertThat(reacquisitions).noneMatch(CompletableFuture::isCompletedExceptionally);
        for (QuotaSnapshot quota : quotas.snapshots()) {
            assertThat(quota.total()).noneMatch(use -> use.unit().equals("slots") && use.used() != 0);
            assertThat(quota.waiting().values()).containsOnly(0);
        }
    }

    private void assertInvariants(int step) {
        assertThat(orderViolations)
                .as("order violations by step=%d, settings=%s", step, settings)
                .isEmpty();
        assertThat(createOracle().findLostWakeUps())
                .as("lost wake-ups after step=%d, settings=%s, waiters=%s", step, settings, waiters)
                .isEmpty();
    }

    private void recordBorrowedSlots(ModelCall call) {
        call.keys.forEach((quota, key) -> previousBorrowedSlots.put(quota + key, getBorrowedSlots(quota, key)));
    }

    private SchedulingOracle createOracle() {
        return new SchedulingOracle(quotas, waiters, timeSource.nowMicros(), agingSeconds * 1_000_000);
    }

    private void runRandomAction() {
        int action = random.nextInt(100);
        if (action < 40) {
            submitRandomCall();
        } else if (action < 65 && !running.isEmpty()) {
            removeRandom(running).permit().close();
        } else if (action < 72 && !running.isEmpty()) {
            suspendCall(removeRandom(running));
        } else if (action < 80 && !resumeActions.isEmpty()) {
            removeRandom(resumeActions).run();
        } else if (action < 85 && !calls.isEmpty()) {
            pickRandom(calls).cancel(false);
        } else {
            advanceSeconds(random.nextInt(1, 6) / 10.0);
        }
    }

    @SuppressWarnings("FutureReturnValueIgnored") // the stage only records
    private void submitRandomCall() {
        Map<String, String> keys = new TreeMap<>();
        QUOTA_NAMES.forEach(quota -> keys.put(quota, "k" + random.nextInt(3)));
        keys.keySet().retainAll(pickRandom(List.of(List.of("q"), List.of("r"), QUOTA_NAMES)));
        ModelCall call = new ModelCall(keys, pickRandom(List.of(Priority.values())), false, timeSource.nowMicros());
        CompletableFuture<Permit> outcome = quotas.acquireAsync(keys.keySet().stream()
                .map(quota -> QuotaRequest.of(quota).key(keys.get(quota)))
                .reduce(QuotaRequest::and)
                .orElseThrow()
                .priority(call.priority));
        calls.add(outcome);
        waiters.add(call);
        outcome.whenComplete((permit, error) -> {
            waiters.remove(call);
            if (permit != null) {
                running.add(new RunningCall(call, permit));
                keys.keySet().forEach(quota -> checkLoan(call, quota));
                recordBorrowedSlots(call);
            }
        });
    }

    private void checkLoan(ModelCall admittedCall, String quota) {
        long borrowCount = quotas.stats(quota).borrowed();
        if (borrowCount > lastBorrowCounts.getOrDefault(quota, 0L)) {
            lastBorrowCounts.put(quota, borrowCount);
            checkBorrower(admittedCall, quota);
        }
    }

    private void checkBorrower(ModelCall borrower, String quota) {
        createOracle()
                .findOvertakenOwner(borrower, quota)
                .ifPresent(owner -> orderViolations.add(borrower + " borrowed before " + owner));
    }

    /**
     * Returns the borrowed slots of {@code key}. The statistics do not count borrowing by a reacquisition, so it is
     * detected from this value.
     */
    private double getBorrowedSlots(String quota, String key) {
        return quotas.snapshot(quota, key).limits().stream()
                .filter(use -> use.loan() && use.unit().equals("slots"))
                .mapToDouble(QuotaSnapshot.Use::used)
                .sum();
    }

    private void suspendCall(RunningCall parent) {
        Map<String, String> keys = new TreeMap<>(parent.call().keys);
        keys.keySet().removeIf(quota -> settings.stream().noneMatch(line -> line.matches(quota + ":.*concurrency.*")));
        CompletableFuture<ModelCall> work = new CompletableFuture<>();
        reacquisitions.add(parent.permit().releaseWhileAsync(() -> work).thenAccept(resumingCall -> {
            waiters.remove(resumingCall);
            running.add(parent);
            keys.forEach((quota, key) -> {
                if (getBorrowedSlots(quota, key) > previousBorrowedSlots.get(quota + key)) {
                    checkBorrower(resumingCall, quota);
                }
            });
            recordBorrowedSlots(resumingCall);
        }));
        resumeActions.add(() -> {
            ModelCall resumingCall = new ModelCall(keys, parent.call().priority, true, timeSource.nowMicros());
            waiters.add(resumingCall);
            recordBorrowedSlots(resumingCall);
            work.complete(resumingCall);
        });
    }

    private <T> T pickRandom(List<T> choices) {
        return choices.get(random.nextInt(choices.size()));
    }

    private <T> T removeRandom(List<T> list) {
        return list.remove(random.nextInt(list.size()));
    }
}
