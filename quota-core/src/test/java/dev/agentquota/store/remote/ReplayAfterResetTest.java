package dev.agentquota.store.remote;

import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Balance;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.UsageQuery;
import dev.agentquota.UsageRecord;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** Tests that a data loss undoes neither an erasure nor what credit paid before a reset. */
@Timeout(120)
class ReplayAfterResetTest {
    private static final QuotaRequest ACME = QuotaRequest.of("q").key("acme");

    private final LossyStore database = new LossyStore.OnH2();
    private final RemoteStore store = database.createNode();
    private final Quotas node = Quotas.builder()
            .store(store)
            .timeSource(new ManualTimeSource())
            .quota("q", q -> q.perKeyRate("1 usd/month"))
            .build();

    @AfterEach
    void closeNode() {
        node.close();
        database.close();
    }

    private void loseWritesSinceSnapshot() {
        database.restoreSnapshot();
        waitUntil(() -> store.health().outages() > 0 && store.health().reachable());
    }

    @Test
    void lostReservationOfErasedKeySettlesAnonymously() {
        database.takeSnapshot();
        try (Permit permit = node.acquire(ACME.cost("usd", 0.5))) {
            loseWritesSinceSnapshot();
            node.eraseKey("q", "acme");
            permit.settle("usd", 0.25);
        }
        assertThat(node.balance("q", "acme", "usd").spent()).isZero();
        assertThat(node.listUsage("q", UsageQuery.all().key("acme")).records()).isEmpty();
        assertThat(node.listUsage("q", UsageQuery.all()).records())
                .singleElement()
                .satisfies(record -> assertThat(record.amount("usd")).isEqualByComparingTo("0.25"));
    }

    @Test
    void excessAfterCloseOfLostReservationDoesNotChargeErasedKey() {
        database.takeSnapshot();
        Permit permit = node.acquire(ACME.cost("usd", 0.5));
        loseWritesSinceSnapshot();
        node.eraseKey("q", "acme");
        permit.close();
        permit.settle("usd", 0.75);
        assertThat(node.balance("q", "acme", "usd").spent()).isZero();
        assertThat(node.listUsage("q", UsageQuery.all().key("acme")).records()).isEmpty();
    }

    @Test
    void replayKeepsWhatCreditPaidBeforeReset() {
        database.takeSnapshot();
        node.credit("q", "acme", "5 usd", "payment");
        node.acquire(ACME.cost("usd", 3)).close();
        node.resetUsage("q", "acme");
        loseWritesSinceSnapshot();

        Balance balance = node.balance("q", "acme", "usd");
        assertThat(balance.spent()).isZero();
        assertThat(balance.credit()).isEqualByComparingTo("3");
        assertThat(node.listUsage("q", UsageQuery.all().kind(UsageRecord.Kind.CALL))
                        .records())
                .singleElement()
                .satisfies(record -> assertThat(record.creditAmount("usd")).isEqualByComparingTo("2"));
    }
}
