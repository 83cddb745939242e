package dev.agentquota.store.remote.pipeline;

import static java.util.Objects.requireNonNull;

import dev.agentquota.store.remote.cluster.ClusterMembership;
import dev.agentquota.store.remote.outage.OutageLimiter;
import dev.agentquota.store.remote.runtime.NodeRuntime;
import java.lang.System.Logger.Level;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Tracks whether a pipeline decides calls without the store, and when it resumes using the store. Modified under the
 * pipeline's lock.
 *
 * <p>After more than a short outage, a pipeline reports its usage immediately, but keeps deciding locally until the
 * other nodes have had time to report too. Until then the store shows capacity that they have already used.
 */
final class ShardAvailability {
    /** Longer than a node needs to reconnect, probe and report. */
    private static final long REJOIN_DELAY_NANOS = TimeUnit.MILLISECONDS.toNanos(1250);

    /** Also covers the time that an idle node needs to detect the loss, replay and restore its budgets. */
    private static final long DATA_LOSS_REJOIN_DELAY_NANOS = TimeUnit.SECONDS.toNanos(3);

    private static final int MAX_SHORT_OUTAGE_PROBES = 2;

    private final NodeRuntime runtime;
    private final ClusterMembership membership;
    private final Supplier<OutageLimiter> outageFactory;
    private final String displayName;
    private int probeCount;
    private int outageCount;
    private long rejoinAtNanos;

    /** Non-null while calls are decided without the store. */
    private volatile @Nullable String failure;

    /**
     * Kept after recovery until a batch has executed, so that a flapping store does not give the node a new local share
     * each time.
     */
    private volatile @Nullable OutageLimiter outage;

    ShardAvailability(
            NodeRuntime runtime, ClusterMembership membership, String shard, Supplier<OutageLimiter> outageFactory) {
        this.runtime = runtime;
        this.membership = membership;
        this.outageFactory = outageFactory;
        this.displayName = runtime.settings().name() + (shard.isEmpty() ? "" : " (shard " + shard + ")");
    }

    @Nullable
    String getFailure() {
        return failure;
    }

    int getOutageCount() {
        return outageCount;
    }

    boolean isDown() {
        return failure != null;
    }

    boolean hasOutage() {
        return outage != null;
    }

    OutageLimiter getOutage() {
        return requireNonNull(outage);
    }

    void markDown(String cause) {
        outage = outage != null ? outage : outageFactory.get();
        failure = cause;
        outageCount++;
        probeCount = 0;
    }

    /** Logs the start of an outage. */
    void reportOutage(String cause) {

        runtime.log().log(
                Level.WARNING, displayName + " is unavailable, so each quota's on-store-failure applies: " + cause);
    }

    /** Counts a probe, and returns whether an earlier probe has failed. */
    boolean recordProbe() {
        return probeCount++ > 0;
    }

    /** Returns whether other nodes may have usage to report. */
    private boolean hasOtherNodes(boolean isDataLost) {
        return getOutage().hasOtherNodes() || (isDataLost && membership.hasSeenPeersRecently());
    }

    /** Starts the rejoin delay, and returns whether there is none. */
    boolean startRejoinDelay(boolean isDataLost) {
        boolean needsDelay = hasOtherNodes(isDataLost) && (isDataLost || probeCount > MAX_SHORT_OUTAGE_PROBES);
        rejoinAtNanos = runtime.getNanoTime()
                + (!needsDelay ? 0 : isDataLost ? DATA_LOSS_REJOIN_DELAY_NANOS : REJOIN_DELAY_NANOS);
        return !needsDelay;
    }

    boolean isRejoinDelayElapsed() {
        return runtime.getNanoTime() - rejoinAtNanos >= 0;
    }

    void markUp() {
        getOutage().stopTracking();
        getOutage().wakeWaiters();
        failure = null;
        runtime.scheduleTask(
                0, () -> runtime.log().log(Level.INFO, displayName + " is available, so limits are shared again"));
    }

    void onBatchExecuted() {
        if (failure == null && outage != null) {
            runtime.scheduleTask(0, outage::resetLocalShares);
            outage = null;
        }
    }
}
