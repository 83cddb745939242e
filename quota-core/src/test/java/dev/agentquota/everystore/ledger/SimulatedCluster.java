package dev.agentquota.everystore.ledger;

import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import java.time.Duration;
import java.time.Instant;

/** The nodes of one store on simulated time. Each runs the quota {@code q}. */
abstract sealed class SimulatedCluster implements AutoCloseable permits SingleNodeCluster, SharedCluster {
    static final Duration RESERVATION_TIMEOUT = Duration.ofHours(6);

    final SimulatedTime time = new SimulatedTime();

    static Quotas buildQuotas(QuotasBuilder builder, String onStoreFailure) {
        return builder.recordRetention(Duration.ofDays(3650))
                .ledgerRetention(Duration.ofDays(3650))
                .quota(
                        "q",
                        q -> q.perKeyRate("5 usd/month")
                                .totalRate("100M usd/month")
                                .set("on-store-failure", onStoreFailure)
                                .set("reservation-timeout", RESERVATION_TIMEOUT.toHours() + "h"))
                .build();
    }

    abstract int getNodeCount();

    abstract Quotas getNode(int nodeIndex);

    /** Returns the time that decides periods and deadlines. */
    abstract Instant getStoreTime();

    boolean isConnected(int nodeIndex) {
        return true;
    }

    /** Returns whether the data outlives a node. */
    abstract boolean isDurable();

    /** Replaces a node by a new one, after a kill or a clean shutdown. */
    abstract void restartNode(int nodeIndex, boolean isKilled);

    /** Steps a node's wall clock by {@code error}. It may be corrected before this method returns. */
    abstract void stepNodeClock(int nodeIndex, Duration error);

    abstract void stepStoreClock(Duration step);

    /** Runs the timers that are due and the requests that they cause, until nothing remains to do at this instant. */
    abstract void awaitQuiescence();

    final void advanceTime(Duration duration) {
        time.advanceBy(duration);
        awaitQuiescence();
    }

    /** Advances the time until every node that is connected uses the store. */
    void awaitRecovery() {
        awaitQuiescence();
    }

    @Override
    public void close() {
        time.close();
    }
}
