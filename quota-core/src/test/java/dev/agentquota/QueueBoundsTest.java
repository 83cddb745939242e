package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.QuotaExceededException.Reason;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests which waiter is evicted when the queue is full. */
@Timeout(60)
class QueueBoundsTest extends QuotaTestBase {
    private static final QuotaRequest REQUEST_R = QuotaRequest.of("r");
    private static final Map<Character, Priority> PRIORITY_BY_SUFFIX = Map.of('+', Priority.HIGH, '-', Priority.LOW);

    /**
     * In {@code history}, a letter submits a call with that key, with the suffix {@code +} for HIGH or {@code -} for
     * LOW. A digit cancels the call at that index.
     */
    @ParameterizedTest
    @CsvSource({
        "a a a a, 3",
        "a a a b, 2",
        "a a b b, 3",
        "a b c d, 3",
        "a a b c, 1",
        "a a- a b, 1",
        "a a a b-, 3",
        "a a a a+, 2",
        "a b c d+, 2",
        "a+ a+ b- c, 2",
        "a+ a+ b c, 3",
        "a a a b b c, 2 4 1",
        "a a a b 0 c c, 2 5",
        "a a a b 0 1 3 c c c d, 2 6",
        "a a b c 2 c d, 1 4"
    })
    void evictsNewestLowestPriorityWaiterOfKeyWithMostWaiters(String history, String expectedRefusedIndexes) {
        configureQuotas("total.concurrency=1", "max-queue=3");
        acquirePermit(REQUEST);
        List<CompletableFuture<Permit>> calls = new ArrayList<>();
        List<String> refusedIndexes = new ArrayList<>();
        for (String event : history.split(" ", -1)) {
            if (Character.isDigit(event.charAt(0))) {
                calls.get(Integer.parseInt(event)).cancel(false);
            } else {
                Priority priority = PRIORITY_BY_SUFFIX.getOrDefault(event.charAt(event.length() - 1), Priority.NORMAL);
                calls.add(quotas.acquireAsync(REQUEST.key(event.substring(0, 1)).priority(priority)));
            }
            IntStream.range(0, calls.size())
                    .filter(i ->
                            calls.get(i).isDone() && !calls.get(i).isCancelled() && !refusedIndexes.contains("" + i))
                    .forEach(i -> refusedIndexes.add("" + i));
        }
        assertThat(String.join(" ", refusedIndexes)).isEqualTo(expectedRefusedIndexes);
        assertThat(getWaiterCount()).isEqualTo(3);
    }

    @Test
    void evictsNoWaiterWhenAnotherFullQueueRefusesCall() {
        configureQuotas("total.concurrency=1", "max-queue=1", "r:total.concurrency=1", "r:max-queue=1");
        acquirePermit(REQUEST.and(REQUEST_R));
        List<CompletableFuture<Permit>> waiters = Stream.of(
                        REQUEST.priority(Priority.HIGH), REQUEST_R.priority(Priority.LOW))
                .map(quotas::acquireAsync)
                .toList();
        assertThat(getRefusal(quotas.acquireAsync(REQUEST.and(REQUEST_R))).quota())
                .isEqualTo("q");
        assertThat(waiters).noneMatch(CompletableFuture::isDone);
        assertThat(quotas.acquireAsync(REQUEST.and(REQUEST_R).priority(Priority.CRITICAL)))
                .isNotDone();
        assertThat(waiters).extracting(QuotaTestBase::getRefusalReason).containsOnly(Reason.QUEUE_FULL);
    }

    @Test
    void reacquisitionIsNeitherCountedNorEvicted() {
        configureQuotas("total.concurrency=1", "max-queue=1");
        CompletableFuture<Permit> reacquisition =
                acquirePermit(REQUEST.priority(Priority.LOW)).releaseWhileAsync(() -> quotas.acquireAsync(REQUEST));
        CompletableFuture<Permit> waiter = quotas.acquireAsync(REQUEST);
        assertThat(getRefusalReason(quotas.acquireAsync(REQUEST))).isEqualTo(Reason.QUEUE_FULL);
        assertThat(List.of(reacquisition, waiter)).noneMatch(CompletableFuture::isDone);
    }

    @Test
    void evictsWaiterOfKeyWithMostBlockedThreads() {
        configureQuotas(builder -> builder.maxBlockedThreads(2, () -> true), "total.concurrency=1");
        Permit running = acquirePermit(REQUEST);
        CompletableFuture<Permit> first = startBlockingCall(1, () -> quotas.acquire(REQUEST.key("flood")));
        CompletableFuture<Permit> second = startBlockingCall(2, () -> quotas.acquire(REQUEST.key("flood")));
        CompletableFuture<Permit> other = startBlockingCall(2, () -> quotas.acquire(REQUEST.key("other")));
        assertThat(second.handle((permit, error) -> error).join()).hasMessageContaining("max-blocked-threads 2");
        running.close();
        first.join().close();
        assertThat(other.join()).isNotNull();
    }
}
