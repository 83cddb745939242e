package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests the order in which waiters are admitted. Each call is identified by its one-letter key. */
class DispatchOrderTest extends QuotaTestBase {
    private void submitCalls(String keys, QuotaRequest request) {
        keys.chars().mapToObj(Character::toString).forEach(key -> submitCall(key, request.key(key)));
    }

    private String getAdmissionOrder() {
        return String.join("", admittedCalls);
    }

    @Test
    void keysShareRequestRateByWeight() {
        configureQuotas("total.rate=1/s", "keys.b.weight=2");
        acquirePermit(REQUEST);
        submitCalls("aaaabbbbbb", REQUEST);
        advanceSeconds(10);
        assertThat(getAdmissionOrder()).isEqualTo("abbabbabba");
    }

    @Test
    void runningCallsCountAtEstimatedCost() {
        configureQuotas("total.rate=10 tokens/s", "keys.b.weight=2");
        QuotaRequest request = REQUEST.cost("tokens", 10);
        acquirePermit(request);
        for (String key : List.of("a", "a", "a", "b", "b", "b", "b")) {
            submitCall(request.key(key), permit -> admittedCalls.add(key));
        }
        advanceSeconds(7);
        assertThat(getAdmissionOrder()).isEqualTo("abbabba");
    }

    @Test
    void callTwoLevelsBelowBlockedCallIsTriedAfterTwoAgingIntervals() {
        configureQuotas("total.rate=100 tokens/100s", "max-wait=1h");
        acquirePermit(REQUEST.cost("tokens", 100)).close();
        submitCalls("n", REQUEST.cost("tokens", 100));
        submitCalls("b", REQUEST.cost("tokens", 1).priority(Priority.BACKGROUND));
        advanceSeconds(19.9);
        assertThat(getAdmissionOrder()).isEmpty();
        advanceSeconds(0.1);
        assertThat(getAdmissionOrder()).isEqualTo("b");
    }

    @Test
    void cancellationKeepsOtherCallsOfKeyQueued() {
        configureQuotas("total.concurrency=1", "r:total.concurrency=9");
        Permit running = acquirePermit(REQUEST);
        submitCalls("a", REQUEST);
        quotas.acquireAsync(REQUEST.key("a").and(QuotaRequest.of("r"))).cancel(false);
        running.close();
        assertThat(getAdmissionOrder()).isEqualTo("a");
    }

    @Test
    void idleKeyAccumulatesNoShare() {
        configureQuotas("total.rate=1/s");
        acquirePermit(REQUEST);
        submitCalls("baaaaaaaaaa", REQUEST);
        advanceSeconds(7);
        admittedCalls.clear();
        submitCalls("bbbb", REQUEST);
        advanceSeconds(8);
        assertThat(getAdmissionOrder()).isEqualTo("abababab");
    }

    @Test
    void returningKeyKeepsVirtualFinishTimeDespiteKeyChurn() {
        configureQuotas("total.rate=100 tokens/s", "max-wait=1h");
        acquirePermit(REQUEST.cost("tokens", 100)).close();
        submitCalls("a", REQUEST.cost("tokens", 100));
        submitCalls("bbbbbbbbbbbb", REQUEST.cost("tokens", 10));
        advanceSeconds(1);
        IntStream.range(0, 1100)
                .forEach(i -> quotas.acquireAsync(REQUEST.key("k" + i).cost("tokens", 1))
                        .cancel(false));
        submitCalls("a", REQUEST.cost("tokens", 10));
        advanceSeconds(2);
        assertThat(getAdmissionOrder()).isEqualTo("abbbbbbbbbbbab");
    }

    @Test
    void keyIsChargedForSlotHoldTime() {
        configureQuotas("total.concurrency=1", "max-wait=1h");
        Permit running = acquirePermit(REQUEST);
        for (String key : List.of("a", "a", "b", "b", "b", "b", "b", "b")) {
            submitCall(REQUEST.key(key), permit -> {
                admittedCalls.add(key);
                scheduleAfter(key.equals("a") ? 3.5 : 1, permit::close);
            });
        }
        running.close();
        advanceSeconds(20);
        assertThat(getAdmissionOrder()).isEqualTo("abbbbabb");
    }

    @ParameterizedTest
    @CsvSource({
        "NORMAL, LOW, 9.9, nw",
        "NORMAL, LOW, 10, wn",
        "NORMAL, BACKGROUND, 19.9, nw",
        "NORMAL, BACKGROUND, 20, wn",
        "HIGH, BACKGROUND, 29.9, nw",
        "HIGH, BACKGROUND, 30, wn"
    })
    void eachAgingIntervalPromotesWaiterOneLevel(
            Priority newPriority, Priority waiterPriority, double waitedSeconds, String expected) {
        configureQuotas("total.concurrency=1", "max-wait=1h");
        Permit running = acquirePermit(REQUEST);
        submitCalls("w", REQUEST.priority(waiterPriority));
        advanceSeconds(waitedSeconds);
        submitCalls("n", REQUEST.priority(newPriority));
        running.close();
        assertThat(getAdmissionOrder()).isEqualTo(expected);
    }

    @ParameterizedTest
    @CsvSource({"LOW, BACKGROUND", "BACKGROUND, LOW"})
    void olderOfTwoPromotedCallsIsAdmittedFirst(Priority older, Priority newer) {
        configureQuotas("total.concurrency=1", "max-wait=1h");
        Permit running = acquirePermit(REQUEST);
        submitCalls("o", REQUEST.priority(older));
        advanceSeconds(1);
        submitCalls("y", REQUEST.priority(newer));
        advanceSeconds(60);
        submitCalls("n", REQUEST);
        running.close();
        assertThat(getAdmissionOrder()).isEqualTo("ony");
    }

    @Test
    void keyJoiningEmptyQueueStartsAtLastVirtualTime() {
        configureQuotas("total.rate=1/s");
        acquirePermit(REQUEST);
        submitCalls("aaaaaaaa", REQUEST);
        advanceSeconds(8);
        admittedCalls.clear();
        submitCalls("bbbbaaaa", REQUEST);
        advanceSeconds(8);
        assertThat(getAdmissionOrder()).hasSize(8).doesNotContain("bbb");
    }

    @Test
    @SuppressWarnings("FutureReturnValueIgnored") // the stages only record
    void reacquisitionsBypassingRateWaitersAreOrderedByPriorityThenFifo() {
        configureQuotas("total.rate=4/20s fixed-window", "total.concurrency=1");
        List<CompletableFuture<Boolean>> workFutures = new ArrayList<>();
        for (String key : List.of("a", "b", "c")) {
            Permit permit = acquirePermit(REQUEST.key(key).priority(key.equals("c") ? Priority.NORMAL : Priority.LOW));
            CompletableFuture<Boolean> work = new CompletableFuture<>();
            permit.releaseWhileAsync(() -> work).thenRun(() -> {
                admittedCalls.add(key);
                permit.close();
            });
            workFutures.add(work);
        }
        Permit running = acquirePermit(REQUEST);
        submitCalls("w", REQUEST.priority(Priority.HIGH));
        workFutures.forEach(work -> work.complete(true));
        running.close();
        assertThat(getAdmissionOrder()).isEqualTo("cab");
    }

    @Test
    void reacquisitionPrecedesWaitersOfSameKey() {
        configureQuotas("total.concurrency=1");
        CompletableFuture<Boolean> work = new CompletableFuture<>();
        CompletableFuture<Boolean> reacquisition =
                acquirePermit(REQUEST.key("a")).releaseWhileAsync(() -> work);
        Permit other = acquirePermit(REQUEST.key("b"));
        submitCalls("a", REQUEST);
        work.complete(true);
        other.close();
        assertThat(reacquisition).isCompleted();
        assertThat(admittedCalls).isEmpty();
    }
}
