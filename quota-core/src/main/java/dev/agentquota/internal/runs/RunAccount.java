package dev.agentquota.internal.runs;

import dev.agentquota.internal.config.RunLimit;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.Costs;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** The local state of one run on one quota. The store is authoritative until one day after the run's last call. */
final class RunAccount {

    private static final long STORE_TTL_MICROS = RunLimit.NONE.limits.get(0).getPeriodMicros();

    final String key;

    /** The limit in effect at the run's first call, or null if not yet known. */
    volatile @Nullable RunLimit pinnedLimit;

    private volatile long lastCallAt = Limit.FOREVER;

    // Guarded by this.
    private Costs spent = Costs.NONE;
    private CompletableFuture<Void> currentLookup = CompletableFuture.completedFuture(null);

    RunAccount(String key) {
        this.key = key;
    }

    boolean mayHaveExpired(long now) {
        return now - lastCallAt >= STORE_TTL_MICROS;
    }

    /** Returns whether this is the first call recorded in this account. */
    synchronized boolean recordAdmission(RunLimit runLimit, Costs estimates, long now) {
        boolean isFirst = lastCallAt == Limit.FOREVER;
        lastCallAt = now;
        pinLimit(runLimit);
        for (int i = 0; i < runLimit.limits.size(); i++) {
            String unit = runLimit.limits.get(i).getUnit();
            addSpend(unit, estimates.hasUnit(unit) ? estimates.getAmount(unit) : 1);
        }
        return isFirst;
    }

    synchronized void pinLimit(RunLimit runLimit) {
        if (pinnedLimit == null) {
            pinnedLimit = runLimit;
        }
    }

    synchronized void recordSettlement(Costs estimates, Costs actual) {
        estimates.forEach((unit, estimate) -> {
            if (spent.hasUnit(unit) && actual.hasUnit(unit)) {
                addSpend(unit, actual.getBudgetAmount(unit) - estimate);
            }
        });
    }

    private void addSpend(String unit, double amount) {
        spent = spent.with(unit, Math.max(0, Math.max(0, spent.getAmount(unit)) + amount));
    }

    /** Returns the spend recorded locally, which excludes other callers of the same run. */
    synchronized Costs getSpent() {
        return spent;
    }

    /** Starts a lookup, or returns the one in progress. */
    @SuppressWarnings("FutureReturnValueIgnored") // completion is propagated to the returned future
    CompletableFuture<Void> startOrJoinLookup(Supplier<CompletableFuture<?>> lookupStarter) {
        CompletableFuture<Void> completion = new CompletableFuture<>();
        synchronized (this) {
            if (!currentLookup.isDone()) {
                return currentLookup;
            }
            currentLookup = completion;
        }
        CompletableFuture.completedFuture(lookupStarter)
                .thenCompose(Supplier::get)
                .whenComplete((result, failure) -> completion.complete(null));
        return completion;
    }
}
