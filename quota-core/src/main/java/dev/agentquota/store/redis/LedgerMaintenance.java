package dev.agentquota.store.redis;

import static dev.agentquota.store.redis.connection.RedisConnectionManager.LOG;

import dev.agentquota.store.redis.ledger.RedisLedger;
import java.lang.System.Logger.Level;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;

/** Applies the journals of the shards in which this node writes records, in the background. Thread-safe. */
final class LedgerMaintenance {
    /** The longer the interval, the more records of a key share the writes of its totals and its index. */
    private static final long APPLY_INTERVAL_NANOS = TimeUnit.SECONDS.toNanos(1);

    private static final long TRIM_INTERVAL_NANOS = TimeUnit.MINUTES.toNanos(1);

    private final RedisLedger ledger;
    private final Executor executor;
    private final Map<String, AtomicBoolean> hasNewEntriesByShard = new ConcurrentHashMap<>();
    private final AtomicBoolean isRunning = new AtomicBoolean();

    // Confined to the timer thread.
    private long appliedAtNanos = System.nanoTime();
    private long trimmedAtNanos = System.nanoTime();

    LedgerMaintenance(RedisLedger ledger, Executor executor) {
        this.ledger = ledger;
        this.executor = executor;
    }

    void onRecordsWritten(String shard) {
        hasNewEntriesByShard.computeIfAbsent(shard, _ -> new AtomicBoolean()).set(true);
    }

    void onTick() {
        boolean isTrimDue = System.nanoTime() - trimmedAtNanos > TRIM_INTERVAL_NANOS;
        if (System.nanoTime() - appliedAtNanos > APPLY_INTERVAL_NANOS
                && hasNewEntriesByShard.values().stream().anyMatch(hasNewEntries -> isTrimDue || hasNewEntries.get())
                && isRunning.compareAndSet(false, true)) {
            appliedAtNanos = System.nanoTime();
            trimmedAtNanos = isTrimDue ? System.nanoTime() : trimmedAtNanos;
            executor.execute(() -> {
                try {
                    hasNewEntriesByShard.forEach(
                            (shard, hasNewEntries) -> maintainShard(shard, hasNewEntries, isTrimDue));
                } finally {
                    isRunning.set(false);
                }
            });
        }
    }

    private void maintainShard(String shard, AtomicBoolean hasNewEntries, boolean isTrimDue) {
        try {
            if ((hasNewEntries.getAndSet(false) || isTrimDue) && !ledger.tryRunMaintenance(shard, isTrimDue)) {
                hasNewEntries.set(true);
            }
        } catch (IllegalStateException e) {
            // The entries stay in the journal, and the batches report the outage.
            hasNewEntries.set(true);
            LOG.log(Level.DEBUG, "Could not apply the journal of shard='" + shard + "'", e);
        }
    }
}
