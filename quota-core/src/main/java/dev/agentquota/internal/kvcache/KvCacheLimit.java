package dev.agentquota.internal.kvcache;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.agentquota.Priority;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.TimeSource;
import dev.agentquota.internal.call.Run;
import dev.agentquota.internal.call.RunEndListeners;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.CallObserver;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.limit.Limit;
import java.util.concurrent.TimeUnit;
import java.util.function.IntSupplier;
import org.jspecify.annotations.Nullable;

/**
 * Admits a new run only while the active runs fit in this node's part of the server's KV cache. Runs that did not fit
 * would evict each other's prompts, and the server would recompute them on every call.
 *
 * <p>Its monitor guards all state. It wakes the scheduler only after it has released that.
 */
public final class KvCacheLimit implements RunEndListeners.Listener {

    private static final long IDLE_TIMEOUT_MICROS = TimeUnit.SECONDS.toMicros(60);

    /** How long a run keeps its space if its first call passes this limit but is not admitted. */
    private static final long RESERVATION_TIMEOUT_MICROS = 2 * BlockReason.RECHECK_INTERVAL_MICROS;

    private static final int MAX_NAMED_RUN_COUNT = 100_000;
    private static final int NO_LEVEL = Integer.MAX_VALUE;

    private final Quota quota;
    private final TimeSource timeSource;
    private final IntSupplier nodeCount;
    private final Runnable wakeWaiters;
    private final ActiveRuns activeRuns = new ActiveRuns();

    /** The started runs that another {@link Run} instance may continue. Any other has {@link #startMarker} as an account. */
    private final Cache<String, Boolean> startedNamedRuns = Caffeine.newBuilder()
            .maximumSize(MAX_NAMED_RUN_COUNT)
            .executor(Runnable::run)
            .build();

    private final Object startMarker = new Object();

    /** The run that started beyond the size, while the cache is still oversubscribed. */
    private ActiveRuns.@Nullable ActiveRun overflowRun;

    // The first queued run that did not fit since the last wake-up. Smaller runs must not keep passing it.
    private int blockedLevel = NO_LEVEL;
    private double blockedTokens;
    private boolean isRecheckScheduled;

    public KvCacheLimit(Quota quota, TimeSource timeSource, IntSupplier nodeCount, Runnable wakeWaiters) {
        this.quota = quota;
        this.timeSource = timeSource;
        this.nodeCount = nodeCount;
        this.wakeWaiters = wakeWaiters;
    }

    /** Returns this node's part of the cache. */
    private long getCapacityTokens() {
        return quota.getConfig().kvCacheTokens / nodeCount.getAsInt();
    }

    public QuotaSnapshot.KvCache describeCache(long now) {
        long capacityTokens = getCapacityTokens();
        synchronized (this) {
            activeRuns.removeExpired(now);
            return new QuotaSnapshot.KvCache(capacityTokens, activeRuns.getTotalTokens(), activeRuns.size());
        }
    }

    /**
     * Returns why a call of {@code run} must wait, or reserves the run's space and returns null.
     *
     * @param isQueued whether the call waits if it is blocked
     */
    public @Nullable BlockReason findBlock(
            QuotaPlan quotaPlan, Run run, Priority priority, boolean isQueued, long now) {
        long capacityTokens = getCapacityTokens();
        long tokens = getTokens(quotaPlan);
        synchronized (this) {
            activeRuns.removeExpired(now);
            ActiveRuns.ActiveRun active = activeRuns.find(run.getKey());
            if (active != null && active.isReservation()) {
                activeRuns.renewReservation(active, now + RESERVATION_TIMEOUT_MICROS);
            }
            if (active != null || hasStarted(run)) {
                return null;
            }
            long usedTokens = activeRuns.getTotalTokens();
            if (overflowRun != null && (overflowRun.isRemoved() || usedTokens <= capacityTokens)) {
                overflowRun = null;
            }
            boolean fits = priority.level() < activeRuns.getMostUrgentLevel()
                    || (usedTokens + tokens <= capacityTokens && priority.level() < blockedLevel);
            if (fits || (overflowRun == null && !activeRuns.hasRunOfKey(quotaPlan.getKeyOrAnonymous()))) {
                active = activeRuns.add(run.getKey(), quotaPlan.getKeyOrAnonymous(), priority.level(), tokens);
                activeRuns.renewReservation(active, now + RESERVATION_TIMEOUT_MICROS);
                overflowRun = fits ? overflowRun : active;
                RunEndListeners.register(this);
                return null;
            }
            if (isQueued) {
                recordBlock(priority.level(), tokens, now);
            }
            return BlockReason.ofRunAdmission(
                    quotaPlan, "kv-cache " + capacityTokens + " tokens", (double) usedTokens, now);
        }
    }

    private static long getTokens(QuotaPlan quotaPlan) {
        return (long) Math.clamp(Math.ceil(quotaPlan.costs().getAmount(Limit.INPUT_TOKENS)), 0, 1e12);
    }

    /** Idle runs expire and nodes leave with no notification, so blocked runs are also retried periodically. */
    private void recordBlock(int level, long tokens, long now) {
        if (level < blockedLevel) {
            blockedLevel = level;
            blockedTokens = (double) tokens;
        }
        if (!isRecheckScheduled) {
            isRecheckScheduled = true;
            timeSource.schedule(now + BlockReason.RECHECK_INTERVAL_MICROS, () -> {
                synchronized (this) {
                    isRecheckScheduled = false;
                    blockedLevel = NO_LEVEL;
                }
                wakeWaiters.run();
            });
        }
    }

    private boolean hasStarted(Run run) {
        return run.findAccount(startMarker) != null
                || (run.retention.outlivesCallers() && startedNamedRuns.getIfPresent(run.getKey()) != null);
    }

    /** Records that a call of {@code run} was admitted. Its later calls are not held back, even when it is inactive. */
    public void markStarted(Run run) {
        if (run.findAccount(startMarker) == null) {
            run.getOrCreateAccount(startMarker, () -> startMarker);
        }
        if (run.retention.outlivesCallers()) {
            startedNamedRuns.put(run.getKey(), true);
        }
    }

    /** Frees the space that {@link #findBlock} reserved, if {@code run} has not started. */
    public void cancelReservation(Run run) {
        changeRuns(() -> activeRuns.cancelReservation(run.getKey()));
    }

    public synchronized CallObserver onCallAdmitted(QuotaPlan quotaPlan, Run run, Priority priority) {
        long tokens = getTokens(quotaPlan);
        ActiveRuns.ActiveRun found = activeRuns.find(run.getKey());
        ActiveRuns.ActiveRun active = found != null
                ? found
                : activeRuns.add(run.getKey(), quotaPlan.getKeyOrAnonymous(), priority.level(), tokens);
        activeRuns.startCall(active, priority.level(), tokens);
        RunEndListeners.register(this);
        return (settled, _) -> {
            // The server's count of the prompt is better than the estimate.
            long actualTokens = settled.getAmount(Limit.INPUT_TOKENS) > tokens
                    ? (long) settled.getAmount(Limit.INPUT_TOKENS)
                    : tokens;
            long expiresAt = timeSource.nowMicros() + IDLE_TIMEOUT_MICROS;
            changeRuns(() -> activeRuns.finishCall(active, tokens, actualTokens, expiresAt));
        };
    }

    @Override
    public void onRunEnded(String runKey) {
        changeRuns(() -> activeRuns.endRun(runKey));
    }

    /** Applies {@code change}, and wakes the blocked runs if one may now start. */
    private void changeRuns(Runnable change) {
        long capacityTokens = getCapacityTokens();
        synchronized (this) {
            int runCount = activeRuns.size();
            change.run();
            boolean mayStart =
                    activeRuns.size() < runCount || activeRuns.getTotalTokens() + blockedTokens <= capacityTokens;
            if (blockedLevel == NO_LEVEL || !mayStart) {
                return;
            }
            blockedLevel = NO_LEVEL;
        }
        wakeWaiters.run();
    }
}
