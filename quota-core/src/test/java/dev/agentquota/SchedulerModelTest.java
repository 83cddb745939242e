package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/**
 * Checks the scheduler's invariants over random arrivals, cancellations, timeouts, settlements and reconfigurations on
 * three quotas.
 */
@Timeout(120)
class SchedulerModelTest extends QuotaTestBase {
    private static final List<String> QUOTA_NAMES = List.of("q", "r", "s");

    private static final class ModelCall {
        List<String> quotas;
        String key;
        String user;
        int estimate;
        int actual;
        long deadlineMicros;
        CompletableFuture<Permit> outcome;
        int completionCount;
    }

    /** A timestamp, with a sequence number that orders simultaneous events. */
    private record LogicalTime(long micros, int sequenceNumber) {}

    /**
     * Tokens that were used, and the capacity that had to be available for them. {@code requiredTokens} is 0 for a
     * debt.
     */
    private record Charge(LogicalTime time, int tokens, int requiredTokens) {}

    private final List<ModelCall> calls = new ArrayList<>();
    private final Map<ModelCall, Permit> running = new LinkedHashMap<>();
    private final List<String> violations = new ArrayList<>();
    private final DelayedReplyStore store = new DelayedReplyStore();
    private final List<Charge> charges = new ArrayList<>();
    private final Queue<LogicalTime> decisionTimes = new ArrayDeque<>();
    private SplittableRandom random;
    private LogicalTime currentReplyDecisionTime;
    private int nextSequenceNumber;
    private boolean remote;
    private int concurrencyLimitR = 3;
    private int maxAllowedConcurrencyR = 3;
    private int admissionCount;

    static IntStream getSeeds() {
        return Seeds.of(60);
    }

    @ParameterizedTest
    @MethodSource("getSeeds")
    void hasNoOverAdmissionSlotLeakOrLostWakeUp(int seed) {
        random = new SplittableRandom(seed);
        remote = seed % 2 == 1;
        configureQuotas(
                builder -> remote ? builder.store(store) : builder,
                "total.rate=100 tokens/s",
                "total.concurrency=5",
                "per-key.concurrency=2",
                "per-key.borrow=2x",
                "max-queue=30",
                "aging=1s",
                "r:total.concurrency=3",
                "r:aging=2s",
                "s:per-key.rate=3/s",
                "s:aging=1s",
                "s:per-key.concurrency=1");
        store.onAcquire = () -> decisionTimes.add(nextLogicalTime());
        for (int step = 0; step < 1500; step++) {
            runRandomAction();
            if (store.pendingReplies.isEmpty()) {
                assertQuiescentInvariants(seed + "/" + step);
            }
        }
        for (int round = 0;
                calls.stream().anyMatch(call -> !call.outcome.isDone())
                        || !running.isEmpty()
                        || !store.pendingReplies.isEmpty();
                round++) {
            assertThat(round).as("rounds until all calls have completed").isLessThan(2000);
            List.copyOf(running.keySet()).forEach(this::finishCall);
            deliverAllReplies();
            advanceSeconds(0.25);
        }
        assertThat(violations).isEmpty();
        assertTokenRateRespected();
        assertThat(admissionCount).isGreaterThan(50);
        assertThat(calls).allMatch(call -> call.completionCount == 1);
        for (QuotaSnapshot snapshot : quotas.snapshots()) {
            assertThat(snapshot.inFlight()).isZero();
            assertThat(snapshot.waiting().values()).containsOnly(0);
            Stream.concat(
                            snapshot.total().stream(),
                            quotas.snapshot(snapshot.name()).keys().stream().flatMap(key -> key.limits().stream()))
                    .filter(use -> use.unit().equals("slots"))
                    .forEach(use -> assertThat(use.used()).isZero());
        }
    }

    private void runRandomAction() {
        int action = random.nextInt(100);
        if (action < 35) {
            submitRandomCall();
        } else if (action < 60 && !running.isEmpty()) {
            finishCall(List.copyOf(running.keySet()).get(random.nextInt(running.size())));
        } else if (action < 65 && !calls.isEmpty()) {
            calls.get(Math.max(0, calls.size() - 1 - random.nextInt(20)))
                    .outcome
                    .cancel(false);
        } else if (action < 67) {
            concurrencyLimitR = 1 + random.nextInt(4);
            maxAllowedConcurrencyR = Math.max(maxAllowedConcurrencyR, concurrencyLimitR);
            quotas.set("r", "total.concurrency", "" + concurrencyLimitR);
        } else if (action < 68) {
            quotas.set(
                    "q",
                    "keys.k" + random.nextInt(4) + ".priority",
                    List.of(Priority.values()).get(random.nextInt(5)).name());
        } else if (action < 80) {
            advanceSeconds(random.nextDouble(0.5));
        } else if (action < 90 && !store.pendingReplies.isEmpty()) {
            deliverReply();
        } else {
            deliverAllReplies();
        }
    }

    private LogicalTime nextLogicalTime() {
        return new LogicalTime(timeSource.nowMicros(), nextSequenceNumber++);
    }

    private void deliverReply() {
        currentReplyDecisionTime = decisionTimes.remove();
        store.pendingReplies.remove().run();
    }

    private void deliverAllReplies() {
        while (!store.pendingReplies.isEmpty()) {
            deliverReply();
        }
    }

    /** Replays the bucket of 100 tokens/s in units of 1/10,000 token, with each call at its settled cost. */
    private void assertTokenRateRespected() {
        charges.sort(Comparator.comparingInt(charge -> charge.time().sequenceNumber()));
        long used = 0;
        long previousMicros = 0;
        for (Charge charge : charges) {
            used = Math.max(0, used - (charge.time().micros() - previousMicros));
            previousMicros = charge.time().micros();
            if (charge.requiredTokens() > 0) {
                assertThat(used)
                        .as("in use before %s", charge)
                        .isLessThanOrEqualTo((100 - charge.requiredTokens()) * 10_000L);
            }
            used += charge.tokens() * 10_000L;
        }
    }

    @SuppressWarnings("FutureReturnValueIgnored") // the stage only records
    private void submitRandomCall() {
        ModelCall call = new ModelCall();
        int quotaMask = 1 + random.nextInt(7);
        call.quotas = IntStream.range(0, 3)
                .filter(i -> (quotaMask & (1 << i)) != 0)
                .mapToObj(QUOTA_NAMES::get)
                .toList();
        call.key = "k" + random.nextInt(4);
        call.user = "u" + random.nextInt(12);
        call.estimate = 10 + random.nextInt(60);
        call.actual = 10 + random.nextInt(80);
        Duration maxWait = Duration.ofMillis(List.of(0, 300, 3000, 86_400_000).get(random.nextInt(4)));
        call.deadlineMicros = timeSource.nowMicros() + maxWait.toMillis() * 1000;
        QuotaRequest request = call.quotas.stream()
                .map(name -> QuotaRequest.of(name).key(name.equals("r") ? call.user : call.key))
                .reduce(QuotaRequest::and)
                .orElseThrow()
                .cost("tokens", call.estimate)
                .priority(List.of(Priority.values()).get(random.nextInt(5)))
                .maxWait(maxWait);
        calls.add(call);
        call.outcome = quotas.acquireAsync(request);
        call.outcome.whenComplete((permit, error) -> {
            call.completionCount++;
            if (permit != null) {
                running.put(call, permit);
                admissionCount++;
                recordCharge(
                        call,
                        remote ? currentReplyDecisionTime : nextLogicalTime(),
                        Math.min(call.estimate, call.actual),
                        call.estimate);
                if (countRunningCalls("q", null) > 5
                        || countRunningCalls("q", call.key) > 4
                        || countRunningCalls("r", null) > maxAllowedConcurrencyR
                        || countRunningCalls("s", call.key) > 1) {
                    violations.add("concurrency limit exceeded");
                }
            }
        });
    }

    private void finishCall(ModelCall call) {
        Permit permit = running.remove(call);
        recordCharge(call, nextLogicalTime(), Math.max(0, call.actual - call.estimate), 0);
        permit.settle("tokens", call.actual);
        permit.close();
    }

    private void recordCharge(ModelCall call, LogicalTime time, int tokens, int requiredTokens) {
        if (call.quotas.contains("q")) {
            charges.add(new Charge(time, tokens, requiredTokens));
        }
    }

    private long countRunningCalls(String quota, String key) {
        return running.keySet().stream()
                .filter(call -> call.quotas.contains(quota) && (key == null || key.equals(call.key)))
                .count();
    }

    private void assertQuiescentInvariants(String stepLabel) {
        maxAllowedConcurrencyR =
                concurrencyLimitR >= countRunningCalls("r", null) ? concurrencyLimitR : maxAllowedConcurrencyR;
        List<ModelCall> waiting =
                calls.stream().filter(call -> !call.outcome.isDone()).toList();
        assertThat(waiting).as(stepLabel).allMatch(call -> call.deadlineMicros > timeSource.nowMicros());
        assertThat(waiting.stream().filter(call -> call.quotas.contains("q")))
                .as(stepLabel)
                .hasSizeLessThanOrEqualTo(30);
        List<ModelCall> waitersOnR =
                waiting.stream().filter(call -> call.quotas.contains("r")).toList();
        if (!waitersOnR.isEmpty() && waitersOnR.stream().allMatch(call -> call.quotas.size() == 1)) {
            assertThat(countRunningCalls("r", null))
                    .as("%s: a call waits although a slot is free", stepLabel)
                    .isGreaterThanOrEqualTo(concurrencyLimitR);
        }
    }
}
