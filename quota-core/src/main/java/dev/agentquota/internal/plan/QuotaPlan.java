package dev.agentquota.internal.plan;

import dev.agentquota.Priority;
import dev.agentquota.internal.config.EnforcementMode;
import dev.agentquota.internal.config.KeyPolicy;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaConfig;
import dev.agentquota.internal.keys.KeySettingsSnapshot;
import dev.agentquota.internal.runs.RunLimitPlan;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Costs;
import dev.agentquota.store.UsageScope;
import org.jspecify.annotations.Nullable;

/**
 * The part of a {@link CallPlan} that concerns one quota.
 *
 * @param keyLookup the lookup result that supplied the policy, if the quota has a key settings source
 * @param runLimitPlan the run's limit on this quota, if this is a new call in a run and the quota may have run limits
 * @param totalLimitKinds the kinds of limit that the call acquires from the total, which all keys share
 * @param keyLimitKinds the kinds of limit that the call acquires from its key
 * @param totalHeldCosts the costs that enclosing calls hold on the total, or null if the call re-enters no slot there
 * @param keyHeldCosts the same for its key
 */
public record QuotaPlan(
        Quota quota,
        QuotaConfig config,
        KeyPolicy policy,
        @Nullable KeySettingsSnapshot keyLookup,
        @Nullable RunLimitPlan runLimitPlan,
        @Nullable String key,
        Costs costs,
        LimitKinds totalLimitKinds,
        LimitKinds keyLimitKinds,
        @Nullable Costs totalHeldCosts,
        @Nullable Costs keyHeldCosts) {
    /** The key of calls that have none. A real key is never blank. */
    static final String ANONYMOUS_KEY = " ";

    private static final double MIN_HOLD_MICROS = 1000;
    private static final double NOMINAL_INPUT_TOKENS = 2000;
    private static final double NOMINAL_CALL_COUNT = 64;

    public String getKeyOrAnonymous() {
        return key == null ? ANONYMOUS_KEY : key;
    }

    /** Returns whether the call has an estimate to settle on this quota, or may have a slot to release. */
    boolean hasCostsOrSlots() {
        return !costs.isEmpty()
                || config.total.hasConcurrency()
                || policy.limits().hasConcurrency();
    }

    boolean needsSlot() {
        return (config.total.hasConcurrency() && totalLimitKinds.includesConcurrency())
                || (policy.limits().hasConcurrency() && keyLimitKinds.includesConcurrency());
    }

    /** Returns whether the key's settings have not been loaded, in which case {@code policy} is a placeholder. */
    public boolean lacksSettings() {
        return keyLookup != null && keyLookup.getPolicy() == null;
    }

    public boolean isKeyPaused() {
        return policy.mode() == EnforcementMode.PAUSED && enforcesTotal();
    }

    /** Returns whether only the quota's shadow mode keeps the key from being paused. */
    public boolean isKeyPausedInShadow() {
        return policy.mode() == EnforcementMode.PAUSED && !enforcesTotal();
    }

    public boolean isPaused() {
        return config.mode == EnforcementMode.PAUSED || isKeyPaused();
    }

    public boolean isLedgerEnabled() {
        return config.keepsLedger(policy) && (totalLimitKinds.includesRates() || !costs.isEmpty());
    }

    public boolean enforcesTotal() {
        return config.mode != EnforcementMode.SHADOW;
    }

    public boolean enforcesKey() {
        return enforcesTotal() && policy.mode() != EnforcementMode.SHADOW;
    }

    /**
     * Creates a claim item on {@code limits} for this call's key, or returns null if the call acquires nothing from
     * them.
     */
    public @Nullable ClaimItem createKeyItem(
            UsageScope scope, LimitSet limits, LimitKinds limitKinds, boolean mayBorrow) {
        ClaimItem.LimitFilter limitFilter = limitKinds.toLimitFilter(limits);
        return limitFilter == null
                ? null
                : new ClaimItem(
                        scope,
                        getKeyOrAnonymous(),
                        limits,
                        costs,
                        limitFilter,
                        0,
                        0,
                        mayBorrow,
                        policy.hasKeyEntry(),
                        !limitKinds.includesExcess() ? null : keyHeldCosts != null ? keyHeldCosts : totalHeldCosts);
    }

    /**
     * Creates a claim item on {@code limits} that all keys share, or returns null if the call acquires nothing from
     * them.
     */
    public @Nullable ClaimItem createSharedItem(UsageScope scope, LimitSet limits, Priority priority) {
        ClaimItem.LimitFilter limitFilter = totalLimitKinds.toLimitFilter(limits);
        boolean isTotal = scope == config.totalScope;
        return limitFilter == null
                ? null
                : new ClaimItem(
                        scope,
                        null,
                        limits,
                        costs,
                        limitFilter,
                        isTotal ? config.getReservedFraction(priority) : 0,
                        isTotal && priority != Priority.CRITICAL ? config.borrowFloor : 0,
                        false,
                        false,
                        totalLimitKinds.includesExcess() ? totalHeldCosts : null);
    }

    @Nullable
    ClaimItem createOwnKeyItem(boolean mayBorrow) {
        return createKeyItem(config.getKeysScope(policy), policy.limits(), keyLimitKinds, mayBorrow);
    }

    @Nullable
    ClaimItem getRunItem() {
        return runLimitPlan == null ? null : runLimitPlan.item;
    }

    /** Returns the store key of the call's run, or null if the run has no enforced limit on this quota. */
    public @Nullable String getRunKey() {
        ClaimItem item = getRunItem();
        return item == null || !item.isEnforced() ? null : item.key();
    }

    @Nullable
    ClaimItem createTotalItem(Priority priority) {
        return createSharedItem(config.totalScope, config.total, priority);
    }

    /**
     * Returns the call's largest cost over the total's limits, in microseconds of that limit's capacity. This is the
     * quantity that keys share fairly (dominant resource fairness: Ghodsi et al., 2011).
     *
     * @param settled the actual costs, which replace the estimates
     */
    public double computeDominantCost(Costs settled, double heldMicros) {
        double dominantCost = 1;
        if (config.hasAdaptiveLimit) {
            // A fixed nominal capacity keeps shares comparable while the limit changes.
            double inputTokens = costs.getAmount(Limit.INPUT_TOKENS);
            double callCount = inputTokens > 0 ? inputTokens / NOMINAL_INPUT_TOKENS : 1;
            dominantCost = Math.max(MIN_HOLD_MICROS, heldMicros) * callCount / NOMINAL_CALL_COUNT;
        }
        for (int i = 0; i < config.total.size() && !config.total.isTrackedOnly(i); i++) {
            Limit limit = config.total.get(i);
            double cost = settled.hasUnit(limit.getUnit()) && costs.hasUnit(limit.getUnit())
                    ? settled.getAmount(limit.getUnit())
                    : costs.getAmount(limit.getUnit());
            double usage = limit.isConcurrency()
                    ? Math.max(MIN_HOLD_MICROS, heldMicros)
                            * (limit.isRequestBased() ? 1 : costs.getAmount(limit.getUnit()))
                    : limit.hasLongPeriod() || !totalLimitKinds.includesRates()
                            ? 0
                            : (cost >= 0 ? cost : limit.isRequestBased() ? 1 : 0) * limit.getPeriodMicros();
            dominantCost = Math.max(dominantCost, limit.getAmount() == 0 ? 0 : usage / limit.getAmount());
        }
        return dominantCost;
    }
}
