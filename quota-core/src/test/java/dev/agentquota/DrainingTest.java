package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.QuotaExceededException.Reason;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

/** Tests admission between the start of a graceful shutdown and {@code close}. */
class DrainingTest extends QuotaTestBase {
    @Test
    void admitsCallThatFitsAndRefusesOneThatWouldWait() {
        configureQuotas("total.rate=1/s");
        quotas.startDraining();

        assertThat(quotas.acquireAsync(REQUEST)).isCompleted();
        assertThat(getRefusalReason(quotas.acquireAsync(REQUEST))).isEqualTo(Reason.SHUTDOWN);
        assertThat(expectRefusal(REQUEST).reason()).isEqualTo(Reason.LIMIT);
    }

    @Test
    void onlyCallsOfStartedRunsKeepWaiting() {
        configureQuotas("total.rate=1/s");
        QuotaRequest startedRun = REQUEST.caller(Caller.none().withRun());
        assertThat(tryCall(startedRun)).isTrue();
        CompletableFuture<Permit> callWithoutRun = quotas.acquireAsync(REQUEST);
        CompletableFuture<Permit> newRun =
                quotas.acquireAsync(REQUEST.caller(Caller.none().withRun()));
        CompletableFuture<Permit> secondRound = quotas.acquireAsync(startedRun);

        quotas.startDraining();

        assertThat(getRefusalReason(callWithoutRun)).isEqualTo(Reason.SHUTDOWN);
        assertThat(getRefusalReason(newRun)).isEqualTo(Reason.SHUTDOWN);
        advanceSeconds(1);
        assertThat(secondRound).isCompleted();
        CompletableFuture<Permit> thirdRound = quotas.acquireAsync(startedRun);
        assertThat(thirdRound).isNotDone();
        quotas.close();
        assertThat(getRefusalReason(thirdRound)).isEqualTo(Reason.SHUTDOWN);
    }

    @Test
    void refusesWaiterWhoseClaimWasInFlight() {
        DelayedReplyStore store = new DelayedReplyStore();
        configureQuotas(builder -> builder.store(store), "total.rate=1/s");
        CompletableFuture<Permit> admittedCall = quotas.acquireAsync(REQUEST);
        CompletableFuture<Permit> waiter = quotas.acquireAsync(REQUEST);
        store.pendingReplies.remove().run();
        store.pendingReplies.remove().run();
        assertThat(store.pendingReplies).hasSize(1);

        quotas.startDraining();
        store.deliverAllReplies();

        assertThat(admittedCall).isCompleted();
        assertThat(getRefusalReason(waiter)).isEqualTo(Reason.SHUTDOWN);
    }

    @Test
    void refusesNewRunThatWaitsForKvCache() {
        configureQuotas("total.concurrency=8", "kv-cache=1000 tokens");
        QuotaRequest request = REQUEST.key("a").cost("input-tokens", 900);
        acquirePermit(request.caller(Caller.none().withRun()));
        CompletableFuture<Permit> newRun =
                quotas.acquireAsync(request.caller(Caller.none().withRun()));
        assertThat(newRun).isNotDone();

        quotas.startDraining();

        assertThat(getRefusalReason(newRun)).isEqualTo(Reason.SHUTDOWN);
    }

    @Test
    void runningCallWaitsToReacquireItsSlot() {
        configureQuotas("total.concurrency=1");
        Permit parent = acquirePermit(REQUEST);
        CompletableFuture<String> work = new CompletableFuture<>();
        CompletableFuture<String> resumed = parent.releaseWhileAsync(() -> work);
        Permit child = acquirePermit(REQUEST);
        quotas.startDraining();

        work.complete("done");
        assertThat(resumed).isNotDone();
        child.close();
        assertThat(resumed).isCompletedWithValue("done");
    }

    @Test
    void callTakesDelayedAlternativeInsteadOfWaiting() {
        configureQuotas("total.concurrency=1", "spare:total.concurrency=1");
        acquirePermit(REQUEST);
        CompletableFuture<Permit> call =
                quotas.acquireAsync(REQUEST.or(QuotaRequest.of("spare"), Duration.ofSeconds(5)));

        quotas.startDraining();
        advanceSeconds(0);

        assertThat(call).isCompletedWithValueMatching(permit -> permit.choice() == 1);
    }
}
