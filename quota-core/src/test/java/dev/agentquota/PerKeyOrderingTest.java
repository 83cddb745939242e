package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests the order among the calls of one key while per-key limits or another quota block some of them. */
class PerKeyOrderingTest extends QuotaTestBase {
    private static final QuotaRequest KEY_A_REQUEST = REQUEST.key("a");
    private static final QuotaRequest REQUEST_R = QuotaRequest.of("r");

    @ParameterizedTest
    @CsvSource({"HIGH, true", "NORMAL, false", "LOW, false"})
    void onlyHigherPriorityOvertakesLargeCallOfSameKey(Priority priority, boolean expectedAdmitted) {
        configureQuotas("per-key.rate=100 tokens/10s");
        acquirePermit(KEY_A_REQUEST.cost("tokens", 50)).close();
        submitCall("large", KEY_A_REQUEST.cost("tokens", 100));
        assertThat(tryCall(KEY_A_REQUEST.cost("tokens", 1).priority(priority))).isEqualTo(expectedAdmitted);
        assertThat(quotas.snapshot("q", "a").waiting()).isOne();
    }

    @ParameterizedTest
    @CsvSource({"HIGH", "NORMAL"})
    void callUnblockedByOtherQuotaPrecedesLaterLargeCall(Priority priority) {
        configureQuotas("per-key.rate=100 tokens/10s", "r:total.concurrency=1");
        acquirePermit(KEY_A_REQUEST.cost("tokens", 50)).close();
        Permit permitR = acquirePermit(REQUEST_R);
        submitCall("small", KEY_A_REQUEST.cost("tokens", 1).and(REQUEST_R).priority(priority));
        submitCall("large", KEY_A_REQUEST.cost("tokens", 100));
        permitR.close();
        assertThat(admittedCalls).containsExactly("small");
    }

    @ParameterizedTest
    @CsvSource({"9, NORMAL, true", "10, HIGH, true", "10, NORMAL, false", "10, LOW, false"})
    void agedMultiQuotaCallReservesKeySlotExceptFromHigherPriority(
            int waitedSeconds, Priority priority, boolean expectedAdmitted) {
        configureQuotas("per-key.concurrency=1", "r:total.concurrency=1");
        acquirePermit(REQUEST_R);
        submitCall("both", KEY_A_REQUEST.and(REQUEST_R));
        advanceSeconds(waitedSeconds);
        assertThat(tryCall(KEY_A_REQUEST.priority(priority))).isEqualTo(expectedAdmitted);
        assertThat(tryCall(REQUEST.key("b"))).isTrue();
    }

    @Test
    void cancellingAgedCallUnblocksLaterCalls() {
        configureQuotas("per-key.concurrency=1", "r:total.concurrency=1");
        acquirePermit(REQUEST_R);
        CompletableFuture<Permit> multiQuotaCall = quotas.acquireAsync(KEY_A_REQUEST.and(REQUEST_R));
        advanceSeconds(10);
        submitCall("behind", KEY_A_REQUEST);
        assertThat(admittedCalls).isEmpty();
        multiQuotaCall.cancel(false);
        assertThat(admittedCalls).containsExactly("behind");
    }

    @Test
    void agedCallBlockedByAnotherKeyUnblocksLaterCalls() {
        configureQuotas(
                "per-key.concurrency=1", "r:total.concurrency=1", "r:per-key.rate=1/h", "max-wait=2h", "r:max-wait=2h");
        Permit permitR = acquirePermit(REQUEST_R.key("other"));
        submitCall("both", KEY_A_REQUEST.and(REQUEST_R.key("user")));
        advanceSeconds(10);
        submitCall("behind", KEY_A_REQUEST);
        submitCall("urgent", REQUEST_R.key("user").priority(Priority.CRITICAL));
        permitR.close();
        assertThat(admittedCalls).containsExactlyInAnyOrder("urgent", "behind");
    }

    @Test
    void oneRefillAdmitsAllFlowsOfKeyInOrder() {
        configureQuotas("per-key.rate=30/10s fixed-window", "r:per-key.rate=1/s");
        exhaustLimit(KEY_A_REQUEST);
        List<String> users = IntStream.range(0, 30).mapToObj(i -> "u" + i).toList();
        users.forEach(user -> submitCall(user, KEY_A_REQUEST.and(REQUEST_R.key(user))));
        advanceSeconds(10);
        assertThat(admittedCalls).isEqualTo(users);
    }

    @Test
    void borrowerRegainsPriorityWhenOwnedSlotIsReleased() {
        configureQuotas("total.concurrency=2", "per-key.concurrency=1", "per-key.borrow=2x");
        Permit ownedPermit = acquirePermit(KEY_A_REQUEST);
        acquirePermit(REQUEST.key("b"));
        submitCall("was borrowing", KEY_A_REQUEST);
        submitCall("low owner", REQUEST.key("c").priority(Priority.LOW));
        ownedPermit.close();
        assertThat(admittedCalls).containsExactly("was borrowing", "low owner");
    }

    @Test
    void waiterBorrowsInAnyQuotaThatAllowsIt() {
        configureQuotas(
                "total.concurrency=1", "r:total.concurrency=9", "r:per-key.concurrency=1", "r:per-key.borrow=2x");
        Permit permitQ = acquirePermit(REQUEST);
        acquirePermit(REQUEST_R.key("a"));
        submitCall("both", REQUEST.and(REQUEST_R.key("a")));
        permitQ.close();
        assertThat(admittedCalls).containsExactly("both");
    }

    @Test
    void agedCallDoesNotBlockOtherKeysWithoutTotalLimit() {
        configureQuotas("per-key.concurrency=2", "r:total.concurrency=1");
        acquirePermit(REQUEST_R);
        submitCall("a", KEY_A_REQUEST.and(REQUEST_R));
        submitCall("b", REQUEST.key("b").and(REQUEST_R));
        advanceSeconds(20);
        assertThat(tryCall(REQUEST.key("b").priority(Priority.HIGH))).isTrue();
        assertThat(tryCall(REQUEST.key("c").priority(Priority.LOW))).isTrue();
    }
}
