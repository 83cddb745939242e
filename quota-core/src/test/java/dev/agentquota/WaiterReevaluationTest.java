package dev.agentquota;

import static dev.agentquota.Priority.CRITICAL;
import static dev.agentquota.Priority.HIGH;
import static dev.agentquota.Priority.LOW;
import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests that the scheduler re-evaluates a waiter whose eligibility changes without a release or a refill. */
class WaiterReevaluationTest extends QuotaTestBase {
    @Test
    void waiterStopsBlockingBorrowersOnceItsKeyShareIsUsed() {
        configureQuotas("total.concurrency=4", "reserve.high=50%", "per-key.concurrency=1", "per-key.borrow=3x");
        acquirePermit(REQUEST.key("a"));
        acquirePermit(REQUEST.key("c"));
        submitCall("owner", REQUEST.key("b"));
        submitCall("emergency", REQUEST.key("a").priority(CRITICAL));
        acquirePermit(REQUEST.key("b").priority(HIGH));
        assertThat(admittedCalls).containsExactly("emergency");
    }

    @Test
    void waiterStopsBlockingOtherKeysOnceItsKeyIsExhausted() {
        configureQuotas("total.rate=100 tokens/100s", "per-key.concurrency=1", "max-wait=1h");
        acquirePermit(REQUEST.key("c").cost("tokens", 50)).close();
        submitCall("large", REQUEST.key("a").cost("tokens", 100));
        acquirePermit(REQUEST.key("a").cost("tokens", 1).priority(HIGH));
        assertThat(tryCall(REQUEST.key("b").cost("tokens", 1))).isTrue();
    }

    @Test
    void preemptionIsResetWhenAnotherHolderReleases() {
        configureQuotas("total.concurrency=3");
        List<Permit> holders = List.of(
                acquirePermit(REQUEST.priority(LOW)), acquirePermit(REQUEST.priority(LOW)), acquirePermit(REQUEST));
        submitCall(REQUEST.priority(HIGH), permit -> {});
        assertThat(holders.get(0).shouldYield()).isTrue();
        holders.get(2).close();
        submitCall(REQUEST.priority(HIGH), permit -> {});
        assertThat(holders.get(1).shouldYield()).isTrue();
    }

    @Test
    void agedCallIsDispatchedNextWhenPromoted() {
        configureQuotas("total.rate=100 tokens/100s", "max-wait=1h");
        acquirePermit(REQUEST.cost("tokens", 100)).close();
        submitCall("large", REQUEST.key("a").cost("tokens", 100));
        submitCall("low", REQUEST.key("b").cost("tokens", 1).priority(LOW));
        advanceSeconds(11);
        assertThat(admittedCalls).containsExactly("low");
    }

    @Test
    void multiQuotaCallReacquiresSlotsOnceBothAreFree() {
        configureQuotas("total.concurrency=1", "r:total.concurrency=5", "r:total.rate=1/20s");
        QuotaRequest requestR = QuotaRequest.of("r");
        Permit parent = acquirePermit(REQUEST.and(requestR));
        submitCall("blocked by the rate", requestR.priority(HIGH));
        CompletableFuture<Boolean> work = new CompletableFuture<>();
        CompletableFuture<Boolean> reacquisition = parent.releaseWhileAsync(() -> work);
        Permit other = acquirePermit(REQUEST);
        submitCall("low", REQUEST.priority(LOW));
        work.complete(true);
        other.close();
        assertThat(reacquisition).isCompleted();
    }

    @Test
    void callReacquiresSlotAsOwnerDespiteExhaustedKeyRate() {
        configureQuotas("total.concurrency=2", "total.rate=100/s", "per-key.rate=1/10s", "per-key.borrow=3x");
        Permit parent = acquirePermit(REQUEST.key("a"));
        acquirePermit(REQUEST.key("b"));
        CompletableFuture<Boolean> work = new CompletableFuture<>();
        CompletableFuture<Boolean> reacquisition = parent.releaseWhileAsync(() -> work);
        submitCall("blocked by the floor", REQUEST.key("b").priority(HIGH));
        submitCall("over the key rate", REQUEST.key("a"));
        work.complete(true);
        assertThat(reacquisition).isCompleted();
        assertThat(admittedCalls).isEmpty();
    }

    @Test
    void multiQuotaReacquisitionDoesNotOvertakeHigherPriority() {
        configureQuotas("total.concurrency=5", "r:total.concurrency=1");
        QuotaRequest requestR = QuotaRequest.of("r");
        CompletableFuture<Boolean> work = new CompletableFuture<>();
        CompletableFuture<Boolean> reacquisition =
                acquirePermit(REQUEST.and(requestR).priority(LOW)).releaseWhileAsync(() -> work);
        Permit other = acquirePermit(REQUEST.and(requestR));
        work.complete(true);
        CompletableFuture<Permit> urgent = quotas.acquireAsync(requestR.priority(CRITICAL));
        other.close();
        assertThat(urgent).isCompleted();
        assertThat(reacquisition).isNotDone();
        urgent.join().close();
        assertThat(reacquisition).isCompleted();
    }

    @Test
    void skippedCallReacquiresSlotsFromReserve() {
        configureQuotas(
                "total.concurrency=1",
                "total.rate=2/20s sliding-window",
                "r:total.concurrency=2",
                "r:reserve.high=50%");
        QuotaRequest requestR = QuotaRequest.of("r");
        acquirePermit(requestR);
        CompletableFuture<Boolean> work = new CompletableFuture<>();
        CompletableFuture<Boolean> reacquisition =
                acquirePermit(REQUEST.and(requestR).priority(HIGH)).releaseWhileAsync(() -> work);
        Permit other = acquirePermit(REQUEST);
        submitCall("blocked by the reserve", requestR);
        work.complete(true);
        submitCall("blocked by the rate", REQUEST.priority(CRITICAL).maxWait(Duration.ofHours(1)));
        other.close();
        assertThat(reacquisition).isCompleted();
    }

    @Test
    void ownerPrecedesBorrowerWhenEachLeadsOneQueue() {
        configureQuotas(
                "total.concurrency=2",
                "per-key.concurrency=1",
                "per-key.borrow=3x",
                "aging=1s",
                "r:total.concurrency=5",
                "r:aging=1s");
        QuotaRequest requestR = QuotaRequest.of("r");
        acquirePermit(REQUEST.key("a"));
        Permit other = acquirePermit(REQUEST.key("c").and(requestR));
        submitCall("borrower", REQUEST.key("a").and(requestR).priority(CRITICAL));
        submitCall("owner", REQUEST.key("b").and(requestR));
        advanceSeconds(2);
        other.close();
        assertThat(admittedCalls).containsExactly("owner", "borrower");
    }

    @ParameterizedTest
    @ValueSource(strings = {"total.rate=100 usd/day", "per-key.rate=100 usd/month"})
    void agedWaiterForAnotherQuotaDoesNotBlockBudgetWithRoom(String budget) {
        configureQuotas(budget, "aging=1s", "r:total.concurrency=1");
        QuotaRequest paidRequest = REQUEST.key("acme").cost("usd", 1);
        Permit gpuPermit = acquirePermit(QuotaRequest.of("r"));
        submitCall("gpu", paidRequest.and(QuotaRequest.of("r")));
        advanceSeconds(2);

        assertThat(tryCall(paidRequest)).isTrue();
        gpuPermit.close();
        assertThat(admittedCalls).containsExactly("gpu");
    }

    @ParameterizedTest
    @ValueSource(strings = {"total.rate=100 usd/day", "per-key.rate=100 usd/month"})
    void agedWaiterKeepsItsPositionInBudgetThatDeniedIt(String budget) {
        configureQuotas(budget, "aging=1s", "r:total.concurrency=1");
        QuotaRequest paidRequest = REQUEST.key("acme").cost("usd", 60);
        Permit budgetPermit = acquirePermit(paidRequest);
        submitCall("gpu", paidRequest.and(QuotaRequest.of("r")));
        Permit gpuPermit = acquirePermit(QuotaRequest.of("r"));
        advanceSeconds(2);
        budgetPermit.settle("usd", 0);
        budgetPermit.close();

        assertThat(tryCall(paidRequest)).isFalse();
        gpuPermit.close();
        assertThat(admittedCalls).containsExactly("gpu");
    }

    @Test
    void cancellingHeadOfParkedFlowDoesNotBlockAgedCall() {
        configureQuotas("per-key.concurrency=1", "aging=1s", "r:total.concurrency=1", "s:per-key.concurrency=1");
        QuotaRequest keyRequest = REQUEST.key("a");
        Permit permitR = acquirePermit(QuotaRequest.of("r"));
        QuotaRequest requestS = QuotaRequest.of("s").key("a");
        Permit permitS = acquirePermit(requestS);
        CompletableFuture<Permit> first = quotas.acquireAsync(keyRequest.and(requestS));
        submitCall("aged", keyRequest.and(QuotaRequest.of("r")));
        submitCall("later", keyRequest.and(requestS));
        advanceSeconds(2);
        Permit keyPermit = acquirePermit(keyRequest.priority(HIGH));
        permitS.close();
        permitR.close();
        first.cancel(false);
        keyPermit.close();
        assertThat(admittedCalls).containsExactly("aged", "later");
    }

    @Test
    void waiterStopsBlockingOtherKeysOnceItsKeyInAnotherQuotaIsExhausted() {
        configureQuotas("total.rate=100 tokens/100s", "r:per-key.concurrency=1", "max-wait=1h", "r:max-wait=1h");
        QuotaRequest userRequest = QuotaRequest.of("r").key("user");
        acquirePermit(REQUEST.cost("tokens", 50)).close();
        submitCall("large", REQUEST.key("a").and(userRequest).cost("tokens", 100));
        acquirePermit(userRequest.priority(HIGH));
        assertThat(tryCall(REQUEST.key("b").cost("tokens", 1))).isTrue();
    }
}
