package dev.agentquota.internal.runs;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.agentquota.TimeSource;
import dev.agentquota.internal.call.QuotaKeys;
import dev.agentquota.internal.call.Run;
import dev.agentquota.internal.config.KeyPolicy;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaConfig;
import dev.agentquota.internal.config.QuotaLocal;
import dev.agentquota.internal.config.RunLimit;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Costs;
import dev.agentquota.store.Grant;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.UsageReading;
import dev.agentquota.store.UsageScope;
import java.lang.ref.Cleaner;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/**
 * Enforces {@code per-run} limits by adding a claim item to each call of a run, with the run as a key in a separate
 * scope.
 *
 * <p>A store retains the tier of each key's latest claim, and a run's tier is the text of its limit. Callers that
 * continue a named run read that tier once, to get the limit pinned by the run's first call. The state expires one day
 * after the last call. The state of an anonymous run is removed when the run is garbage collected.
 */
public final class RunLimitManager {

    private static final String SCOPE = "runs";
    private static final String KEY_PREFIX = "@run:";
    private static final String TIER_PREFIX = "@per-run ";

    /**
     * A store keeps an index per tier. Beyond these bounds a run limit is not stored, and is pinned only for callers
     * that already have it.
     */
    private static final int MAX_STORED_LIMIT_COUNT = 4096;

    private static final int MAX_STORED_LIMIT_LENGTH = 200;

    private final QuotaStore store;
    private final TimeSource timeSource;
    private final QuotaLocal<Map<String, RunLimit>> storedLimits = new QuotaLocal<>(quota -> new ConcurrentHashMap<>());
    private @Nullable Cleaner cleaner;
    private volatile boolean closed;

    public RunLimitManager(QuotaStore store, TimeSource timeSource) {
        this.store = store;
        this.timeSource = timeSource;
    }

    /**
     * Returns the run limit for a call on {@code quota}, or null if the quota cannot have set one. Does not access the
     * store.
     */
    public @Nullable RunLimitPlan planRunLimit(
            Run run, Quota quota, QuotaConfig config, KeyPolicy policy, Costs costs) {
        Object existing = run.findAccount(quota);
        if (existing == null && !config.hasRunLimits && config.keySettings == null) {
            return null;
        }
        RunAccount account = (RunAccount)
                (existing != null ? existing : run.getOrCreateAccount(quota, () -> new RunAccount(toStoreKey(run))));
        RunLimit runLimit = Objects.requireNonNullElse(account.pinnedLimit, policy.runLimit());
        boolean isStored = !runLimit.isUnlimited() || (config.hasRunLimits && run.retention.outlivesCallers());
        return new RunLimitPlan(
                this,
                run,
                quota,
                account,
                runLimit,
                isStored ? createClaimItem(quota, config, account, runLimit, costs) : null);
    }

    private static String toStoreKey(Run run) {
        String key = KEY_PREFIX + run.getKey();
        return key.length() <= QuotaKeys.MAX_LENGTH ? key : KEY_PREFIX + UUID.nameUUIDFromBytes(key.getBytes(UTF_8));
    }

    /** The item is exempt from {@code max-keys}, because there can be millions of short-lived runs. */
    private ClaimItem createClaimItem(
            Quota quota, QuotaConfig config, RunAccount account, RunLimit runLimit, Costs costs) {
        Map<String, RunLimit> limitsByText = storedLimits.get(quota);
        if (!limitsByText.containsKey(runLimit.text)
                && limitsByText.size() < MAX_STORED_LIMIT_COUNT
                && runLimit.text.length() <= MAX_STORED_LIMIT_LENGTH) {
            limitsByText.put(runLimit.text, runLimit);
        }
        UsageScope scope = config.getScope(
                SCOPE, limitsByText.containsKey(runLimit.text) ? TIER_PREFIX + runLimit.text : TIER_PREFIX.strip());
        return new ClaimItem(scope, account.key, runLimit.limits, costs, ClaimItem.LimitFilter.ALL, 0, 0, false, true);
    }

    @Nullable
    CompletableFuture<Void> startLookupIfNeeded(RunLimitPlan plan) {
        RunAccount account = plan.account;
        boolean isNeeded = account.pinnedLimit == null
                ? plan.run.retention.outlivesCallers()
                : plan.item != null && account.mayHaveExpired(timeSource.nowMicros());
        return isNeeded ? account.startOrJoinLookup(() -> loadRunState(plan)) : null;
    }

    private CompletableFuture<?> loadRunState(RunLimitPlan plan) {
        ClaimItem requestCountItem =
                createClaimItem(plan.quota, plan.quota.getConfig(), plan.account, RunLimit.NONE, Costs.NONE);
        return store.readUsage(List.of(requestCountItem)).thenCompose(readings -> {
            UsageReading stored = readings.get(0);
            if (stored.used()[0] == 0) {
                return restoreUsage(plan);
            }
            plan.run.markStarted();
            if (stored.tier() != null && stored.tier().startsWith(TIER_PREFIX)) {
                String text = stored.tier().substring(TIER_PREFIX.length());
                plan.account.pinLimit(Objects.requireNonNullElseGet(
                        storedLimits.get(plan.quota).get(text), () -> RunLimit.parse(text)));
            }
            return CompletableFuture.completedFuture(null);
        });
    }

    /**
     * Restores the locally recorded spend of a run that is still referenced, but whose state has expired in the store.
     */
    private CompletableFuture<Void> restoreUsage(RunLimitPlan plan) {
        Costs spent = plan.account.getSpent();
        if (spent.isEmpty()) {
            return CompletableFuture.completedFuture(null);
        }
        ClaimItem item = createClaimItem(plan.quota, plan.quota.getConfig(), plan.account, plan.runLimit, spent)
                .withLimitFilter(ClaimItem.LimitFilter.BUDGETS);
        return store.acquireBatch(List.of(new Claim(new ClaimItem[] {item}, 0, Claim.NOT_WAITING)))
                .thenAccept(results -> {
                    if (results.get(0) instanceof Grant grant) {
                        grant.close(Costs.NONE);
                    }
                });
    }

    void recordAdmission(RunLimitPlan plan) {
        ClaimItem item = plan.item;
        if (item == null) {
            plan.account.pinLimit(plan.runLimit);
        } else if (plan.account.recordAdmission(plan.runLimit, item.costs(), timeSource.nowMicros())
                && !plan.run.retention.outlivesCallers()) {
            registerCleanup(plan.run, item.scope(), plan.account.key);
        }
    }

    private void registerCleanup(Run run, UsageScope scope, String key) {
        Run.RunRetention retention = run.retention;
        getOrCreateCleaner().register(run, () -> {
            if (!retention.outlivesCallers() && !closed) {
                store.evictKey(scope, key);
            }
        });
    }

    /** The cleaner's thread ends when this manager and its runs have been garbage collected. */
    private synchronized Cleaner getOrCreateCleaner() {
        if (cleaner == null) {
            cleaner = Cleaner.create();
        }
        return cleaner;
    }

    public void close() {
        closed = true;
    }
}
