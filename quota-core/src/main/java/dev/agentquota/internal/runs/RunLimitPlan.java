package dev.agentquota.internal.runs;

import dev.agentquota.internal.call.Run;
import dev.agentquota.internal.config.PlanDependency;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.RunLimit;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Costs;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** The run limit that applies to one call on one quota. */
public final class RunLimitPlan implements PlanDependency {

    final Run run;
    final Quota quota;
    final RunAccount account;
    public final RunLimit runLimit;

    /** The claim item for the run limit, or null if the run is unlimited and the store need not record that. */
    public final @Nullable ClaimItem item;

    private final RunLimitManager manager;

    RunLimitPlan(
            RunLimitManager manager,
            Run run,
            Quota quota,
            RunAccount account,
            RunLimit runLimit,
            @Nullable ClaimItem item) {
        this.manager = manager;
        this.run = run;
        this.quota = quota;
        this.account = account;
        this.runLimit = runLimit;
        this.item = item;
    }

    public String getRunId() {
        return run.getId();
    }

    @Override
    public @Nullable CompletableFuture<Void> getPendingLookup() {
        return manager.startLookupIfNeeded(this);
    }

    @Override
    public boolean isSuperseded() {
        RunLimit pinnedLimit = account.pinnedLimit;
        return pinnedLimit != null && !pinnedLimit.text.equals(runLimit.text);
    }

    @Override
    public boolean isReusable() {
        return !isSuperseded();
    }

    /** Records the call's admission. A run's first call pins its limit. */
    public void recordAdmission() {
        manager.recordAdmission(this);
    }

    public void recordCompletion(Costs settled) {
        if (item != null) {
            account.recordSettlement(item.costs(), settled);
        }
    }
}
