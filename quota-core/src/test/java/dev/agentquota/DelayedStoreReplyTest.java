package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.QuotaExceededException.Reason;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests events that occur while a reply from the store is in flight. */
class DelayedStoreReplyTest extends QuotaTestBase {
    private static final QuotaRequest KEY_A_REQUEST = REQUEST.key("a");

    private final DelayedReplyStore store = new DelayedReplyStore();

    private void configureDelayedStore(String... settings) {
        configureQuotas(builder -> builder.store(store), settings);
    }

    private CompletableFuture<Permit> submitAndDeliverReplies(QuotaRequest request) {
        CompletableFuture<Permit> call = quotas.acquireAsync(request);
        store.deliverAllReplies();
        return call;
    }

    @ParameterizedTest
    @ValueSource(strings = {"total.concurrency=1", "per-key.concurrency=1"})
    void retriesDenialThatRacedWithRelease(String concurrencySetting) {
        configureDelayedStore(concurrencySetting, "p:total.concurrency=9");
        Permit running = submitAndDeliverReplies(KEY_A_REQUEST).join();
        submitCall("waiter", QuotaRequest.of("p").and(KEY_A_REQUEST));
        store.pendingReplies.remove().run();
        assertThat(store.pendingReplies).as("the retry by the scheduler").hasSize(1);
        running.close();
        store.deliverAllReplies();
        assertThat(admittedCalls).containsExactly("waiter");
    }

    @Test
    void refundsGrantThatRacedWithCancellation() {
        configureDelayedStore("total.rate=100 tokens/h", "total.concurrency=1");
        Permit running = submitAndDeliverReplies(REQUEST.cost("tokens", 10)).join();
        CompletableFuture<Permit> waiter = submitAndDeliverReplies(REQUEST.cost("tokens", 50));
        running.close();
        waiter.cancel(false);
        store.deliverAllReplies();
        assertThat(quotas.snapshot("q").total())
                .extracting(QuotaSnapshot.Use::used)
                .containsExactly(10.0, 0.0);
        assertThat(getWaiterCount()).isZero();
    }

    @Test
    void newCallDoesNotOvertakeCallWithDenialInFlight() {
        configureDelayedStore("total.rate=100 tokens/10s");
        submitAndDeliverReplies(REQUEST.cost("tokens", 50)).join().close();
        submitCall("large", KEY_A_REQUEST.cost("tokens", 100));
        store.pendingReplies.remove().run();
        submitCall("small", REQUEST.key("b").cost("tokens", 1));
        for (int second = 0; second < 10; second++) {
            store.deliverAllReplies();
            advanceSeconds(1);
        }
        assertThat(admittedCalls).containsExactly("large", "small");
    }

    @Test
    void batchesLongQueueAndPreservesOrder() {
        configureDelayedStore("total.concurrency=1");
        submitAndDeliverReplies(REQUEST).join();
        List<String> names = IntStream.range(0, 200).mapToObj(i -> "c" + i).toList();
        names.forEach(name -> submitCall(REQUEST.key(name), permit -> admittedCalls.add(name)));
        store.deliverAllReplies();
        quotas.set("q", "total.concurrency", "151");
        int roundTrips = 0;
        for (; !store.pendingReplies.isEmpty(); roundTrips++) {
            store.pendingReplies.remove().run();
        }
        assertThat(admittedCalls).isEqualTo(names.subList(0, 150));
        assertThat(roundTrips).isLessThan(12);
        assertThat(getWaiterCount()).isEqualTo(50);
    }

    @Test
    void retriesDenialMadeUnderStaleSettings() {
        configureDelayedStore("total.rate=1/20s");
        submitAndDeliverReplies(REQUEST).join();
        submitCall("waiter", REQUEST);
        store.pendingReplies.remove().run();
        quotas.set("q", "total.rate", "5/20s");
        store.deliverAllReplies();
        assertThat(admittedCalls).containsExactly("waiter");
    }

    @Test
    void waitersTimeOutWhileSchedulerIsContinuouslyBusy() {
        configureDelayedStore("total.concurrency=1", "r:total.concurrency=1", "aging=1h");
        QuotaRequest requestR = QuotaRequest.of("r");
        Permit running = submitAndDeliverReplies(requestR).join();
        submitAndDeliverReplies(REQUEST).join();
        CompletableFuture<Permit> blockedCall = submitAndDeliverReplies(REQUEST.maxWait(Duration.ofSeconds(1)));
        IntStream.range(0, 3).forEach(i -> callRepeatedly(requestR));
        store.deliverAllReplies();
        running.close();
        advanceSeconds(1);
        for (int i = 0; i < 40; i++) {
            store.pendingReplies.remove().run();
        }
        assertThat(getRefusalReason(blockedCall)).isEqualTo(Reason.TIMEOUT);
    }

    private void callRepeatedly(QuotaRequest request) {
        submitCall(request, permit -> {
            permit.close();
            callRepeatedly(request);
        });
    }

    @Test
    void unresponsiveShardDoesNotDelayOtherShards() {
        configureDelayedStore("total.concurrency=1", "shard=slow", "r:total.concurrency=1");
        QuotaRequest requestR = QuotaRequest.of("r");
        Permit slowShardPermit = submitAndDeliverReplies(REQUEST).join();
        Permit fastShardPermit = submitAndDeliverReplies(requestR).join();
        submitCall("slow", REQUEST);
        submitCall(requestR, permit -> admittedCalls.add("quick"));
        CompletableFuture<Permit> shortTimeoutCall = submitAndDeliverReplies(requestR.maxWait(Duration.ofSeconds(1)));

        slowShardPermit.close();
        Runnable delayedReply = store.pendingReplies.remove();
        fastShardPermit.close();
        store.deliverAllReplies();
        advanceSeconds(1);
        assertThat(admittedCalls).containsExactly("quick");
        assertThat(getRefusalReason(shortTimeoutCall)).isEqualTo(Reason.TIMEOUT);
        delayedReply.run();
        assertThat(admittedCalls).containsExactly("quick", "slow");
    }

    @Test
    void zeroWaitCallIsTriedPromptlyDespiteLargeBacklog() {
        configureDelayedStore("total.concurrency=9999", "per-key.concurrency=1", "p:total.concurrency=9999");
        QuotaRequest requestP = QuotaRequest.of("p").key("shared");
        IntStream.range(0, 1000)
                .forEach(i -> submitCall(REQUEST.key("k" + i % 500).and(requestP), permit -> {}));
        store.deliverAllReplies();
        quotas.set("q", "max-queue", "5000");

        CompletableFuture<Permit> other =
                quotas.acquireAsync(KEY_A_REQUEST.and(requestP).maxWait(Duration.ZERO));
        for (int roundTrip = 0; roundTrip < 20 && !other.isDone(); roundTrip++) {
            store.pendingReplies.remove().run();
        }
        assertThat(other).isCompleted();
    }
}
