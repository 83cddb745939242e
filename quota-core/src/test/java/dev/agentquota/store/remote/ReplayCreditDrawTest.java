package dev.agentquota.store.remote;

import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Balance;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.UsageQuery;
import dev.agentquota.UsageRecord;
import java.math.BigDecimal;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Nested;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** Tests that a replay divides each charge between the plan and credit as the store first did, and counts each payment once. */
@Timeout(120)
class ReplayCreditDrawTest {
    @Nested
    class OnH2 extends Histories {
        OnH2() {
            super(new LossyStore.OnH2());
        }
    }

    @Nested
    @Tag("integration")
    class OnRedis extends Histories {
        OnRedis() {
            super(new LossyStore.OnRedis());
        }
    }

    abstract static class Histories {
        private final LossyStore database;
        private final RemoteStore store;
        private final Quotas node;

        Histories(LossyStore database) {
            this.database = database;
            store = database.createNode();
            node = Quotas.builder()
                    .store(store)
                    .timeSource(new ManualTimeSource())
                    .quota("q", q -> q.perKeyRate("1 usd/month"))
                    .build();
            database.takeSnapshot();
            node.credit("q", "acme", "10 usd", "payment");
        }

        @AfterEach
        void closeNode() {
            node.close();
            database.close();
        }

        private void chargeCall(double usd) {
            node.acquire(QuotaRequest.of("q").key("acme").cost("usd", usd)).close();
        }

        private void loseWritesSinceSnapshot() {
            database.restoreSnapshot();
            waitUntil(() -> store.health().outages() > 0 && store.health().reachable());
        }

        /** Checks the account before and after the store loses all writes. */
        private void assertAccountSurvivesDataLoss(int spent, int creditPaid) {
            assertAccount(spent, creditPaid);
            loseWritesSinceSnapshot();
            assertAccount(spent, creditPaid);
        }

        private void assertAccount(int spent, int creditPaid) {
            Balance balance = node.balance("q", "acme", "usd");
            assertThat(balance.spent()).as("spent").isEqualByComparingTo(BigDecimal.valueOf(spent));
            assertThat(balance.credit()).as("credit").isEqualByComparingTo(BigDecimal.valueOf(10 - creditPaid));
            assertThat(node.listUsage("q", UsageQuery.all()).records().stream()
                            .filter(record -> record.kind() != UsageRecord.Kind.CREDIT)
                            .map(record -> record.creditAmount("usd"))
                            .reduce(BigDecimal.ZERO, BigDecimal::add))
                    .as("credit in records")
                    .isEqualByComparingTo(BigDecimal.valueOf(creditPaid));
        }

        @Test
        void callAfterPlanChangeIsPaidByNewPlan() {
            chargeCall(1);
            node.set("q", "keys.acme.rate", "5 usd/month");
            chargeCall(3);
            assertAccountSurvivesDataLoss(4, 0);
        }

        @Test
        void callAfterCorrectionIsPaidByCredit() {
            node.correctSpend("q", "acme", "1 usd", "ticket");
            chargeCall(3);
            assertAccountSurvivesDataLoss(4, 3);
        }

        @Test
        void paymentOfErasedKeyDoesNotCountAgain() {
            node.eraseKey("q", "acme");
            loseWritesSinceSnapshot();
            node.credit("q", "acme", "10 usd", "payment");
            assertThat(node.balance("q", "acme", "usd").credit()).isZero();
            assertThat(node.listUsage("q", UsageQuery.all().key("acme")).records())
                    .isEmpty();
        }

        @Test
        void correctionBeforeResetIsPaidByCredit() {
            node.correctSpend("q", "acme", "3 usd", "ticket");
            node.resetUsage("q", "acme");
            assertAccountSurvivesDataLoss(0, 2);
        }
    }
}
