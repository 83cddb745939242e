package dev.agentquota.internal.snapshot;

import dev.agentquota.Balance;
import dev.agentquota.Priority;
import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.QuotaSnapshot.Adaptation;
import dev.agentquota.QuotaSnapshot.Use;
import dev.agentquota.QuotaStats;
import dev.agentquota.TimeSource;
import dev.agentquota.internal.adapt.AdaptationManager;
import dev.agentquota.internal.call.QuotaKeys;
import dev.agentquota.internal.config.EnforcementMode;
import dev.agentquota.internal.config.KeyPolicy;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaCatalog;
import dev.agentquota.internal.config.QuotaConfig;
import dev.agentquota.internal.config.QuotaLocal;
import dev.agentquota.internal.plan.AmountConverter;
import dev.agentquota.internal.schedule.QueueView;
import dev.agentquota.internal.schedule.Scheduler;
import dev.agentquota.internal.stats.HotKeyTracker;
import dev.agentquota.internal.stats.QuotaActivity;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.internal.support.Micros;
import dev.agentquota.limit.BudgetStatus;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.spi.LoggedDecision;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.UsageReading;
import java.util.Comparator;
import java.util.EnumMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Builds read-only snapshots of quotas and keys. */
public final class QuotaInspector {
    private static final int MAX_REPORTED_KEYS = 20;
    private static final long SLOW_REPLY_MICROS = 1_000_000;
    private static final long RECENT_REFUSAL_MICROS = 300_000_000;
    private static final double NEARLY_SPENT_FRACTION = 0.25;

    private final QuotaCatalog catalog;
    private final KeyPolicyResolver policies;
    private final UsageReader usageReader;
    private final Scheduler scheduler;
    private final AdaptationManager adaptations;
    private final QuotaLocal<QuotaActivity> activity;
    private final TimeSource timeSource;
    private final boolean isStoreShared;
    private final String storeName;

    public QuotaInspector(
            QuotaCatalog catalog,
            KeyPolicyResolver policies,
            UsageReader usageReader,
            Scheduler scheduler,
            AdaptationManager adaptations,
            QuotaLocal<QuotaActivity> activity,
            TimeSource timeSource,
            boolean isStoreShared,
            String storeName) {
        this.storeName = storeName;
        this.timeSource = timeSource;
        this.catalog = catalog;
        this.policies = policies;
        this.usageReader = usageReader;
        this.scheduler = scheduler;
        this.adaptations = adaptations;
        this.activity = activity;
        this.isStoreShared = isStoreShared;
    }

    public List<QuotaSnapshot> getSnapshots() {
        List<Quota> quotas = catalog.getNames().stream().map(catalog::getQuota).toList();
        List<QuotaConfig> configs =
                quotas.stream().map(quota -> quota.getConfig()).toList();
        List<UsageReading> readings = usageReader.readUsage(
                configs.stream().map(QuotaConfig::createTotalItem).toList());
        return IntStream.range(0, quotas.size())
                .mapToObj(i -> buildSnapshot(quotas.get(i), configs.get(i), readings.get(i), List.of(), List.of()))
                .toList();
    }

    public QuotaSnapshot getSnapshot(Quota quota) {
        QuotaConfig config = quota.getConfig();
        Map<String, HotKeyTracker.KeyCounts> countsByKey = new LinkedHashMap<>();
        activity.get(quota)
                .busyKeys()
                .getTopKeys(MAX_REPORTED_KEYS)
                .forEach(count -> countsByKey.put(count.key(), count));
        scheduler
                .getQueueView(quota)
                .getKeys()
                .filter(key -> !key.isBlank())
                .limit(MAX_REPORTED_KEYS)
                .forEach(key ->
                        countsByKey.computeIfAbsent(key, activity.get(quota).busyKeys()::getCounts));
        List<HotKeyTracker.KeyCounts> counts = countsByKey.values().stream()
                .sorted(Comparator.comparingDouble((HotKeyTracker.KeyCounts count) ->
                                count.calls() + scheduler.getQueueView(quota).size(count.key()))
                        .reversed())
                .limit(MAX_REPORTED_KEYS)
                .toList();
        QuotaUsage state = readTotalAndKeys(quota, config, counts);
        return buildSnapshot(
                quota,
                config,
                state.total,
                activity.get(quota).runCosts().getTopRuns(),
                buildKeySnapshots(quota, config, state));
    }

    public QuotaSnapshot.Key getKeySnapshot(Quota quota, String key) {
        policies.awaitLookup(quota, QuotaKeys.requireKey(key));
        QuotaConfig config = quota.getConfig();
        List<HotKeyTracker.KeyCounts> counts =
                List.of(activity.get(quota).busyKeys().getCounts(key));
        return buildKeySnapshots(quota, config, readTotalAndKeys(quota, config, counts))
                .get(0);
    }

    public Balance getBalance(Quota quota, @Nullable String key, String unit) {
        QuotaConfig config = quota.getConfig();
        if (key != null) {
            policies.awaitLookup(quota, QuotaKeys.requireKey(key));
            if (policies.lacksSettings(quota, config, key)) {
                throw new IllegalStateException("The key's settings cannot be looked up, so its balance is not known");
            }
        }
        QuotaUsage state = readTotalAndKeys(
                quota,
                config,
                key == null ? List.of() : List.of(activity.get(quota).busyKeys().getCounts(key)));
        LimitSet limits = key == null ? config.total : state.keys.get(0).policy.limits();
        if (limits.getEnforced().stream()
                .noneMatch(limit -> limit.isBudget() && limit.getUnit().equals(unit))) {
            throw new QuotaConfigurationException(
                    quota.name,
                    null,
                    (key == null ? "its total" : "the key " + MessageText.quote(key)) + " has no budget in "
                            + MessageText.quote(unit) + ". Its limits are " + limits.getEnforced());
        }
        return (key == null ? state.total : state.keys.get(0).reading)
                .budgets().stream()
                        .filter(budgetStatus -> budgetStatus.budget().getUnit().equals(unit))
                        .min(Comparator.comparingDouble(BudgetStatus::getRemainingAmount)
                                .thenComparing(BudgetStatus::resetsAt, Comparator.reverseOrder()))
                        .map(budgetStatus -> AmountConverter.toBalance(quota.name, key, budgetStatus))
                        .orElseThrow(() -> new IllegalStateException(
                                "The quota store cannot be reached, so the balance is not known"));
    }

    /** Returns the claim item of {@code key}, under the tier that this node expects for it. */
    public ClaimItem createKeyItem(Quota quota, String key) {
        policies.awaitLookup(quota, QuotaKeys.requireKey(key));
        QuotaConfig config = quota.getConfig();
        return config.createKeyItem(key, policies.resolvePolicy(quota, config, key, null));
    }

    private record KeyUsage(HotKeyTracker.KeyCounts count, KeyPolicy policy, UsageReading reading) {}

    private record QuotaUsage(UsageReading total, List<KeyUsage> keys) {}

    /**
     * Reads each key under the tier that this node expects, and reads again if the store reports a later call under
     * another tier.
     */
    private QuotaUsage readTotalAndKeys(Quota quota, QuotaConfig config, List<HotKeyTracker.KeyCounts> counts) {
        List<KeyPolicy> expectedPolicies = counts.stream()
                .map(count -> policies.resolvePolicy(quota, config, count.key(), null))
                .toList();
        QuotaUsage state = readUsage(config, counts, expectedPolicies);
        List<KeyPolicy> actualPolicies = state.keys.stream()
                .map(key -> policies.resolvePolicy(quota, config, key.count.key(), key.reading.tier()))
                .toList();
        return actualPolicies.equals(expectedPolicies) ? state : readUsage(config, counts, actualPolicies);
    }

    private QuotaUsage readUsage(QuotaConfig config, List<HotKeyTracker.KeyCounts> counts, List<KeyPolicy> policies) {
        List<UsageReading> readings = usageReader.readUsage(Stream.concat(
                        Stream.of(config.createTotalItem()),
                        IntStream.range(0, counts.size())
                                .mapToObj(
                                        i -> config.createKeyItem(counts.get(i).key(), policies.get(i))))
                .toList());
        return new QuotaUsage(
                readings.get(0),
                IntStream.range(0, counts.size())
                        .mapToObj(i -> new KeyUsage(counts.get(i), policies.get(i), readings.get(i + 1)))
                        .toList());
    }

    private List<QuotaSnapshot.Key> buildKeySnapshots(Quota quota, QuotaConfig config, QuotaUsage state) {
        List<Use> total = adaptations.addAdaptiveLimit(
                quota, UsageReader.toUses(quota, config.total, config.totalOrigins, state.total.used()));
        Map<String, QueueView.WaiterInfo> oldestWaiterByKey = scheduler.getOldestWaiterByKey(quota);
        return state.keys.stream()
                .map(key -> buildKeySnapshot(quota, config, key, total, oldestWaiterByKey.get(key.count.key())))
                .toList();
    }

    private QuotaSnapshot buildSnapshot(
            Quota quota,
            QuotaConfig config,
            UsageReading total,
            List<QuotaSnapshot.Run> runs,
            List<QuotaSnapshot.Key> keys) {
        Map<Priority, Integer> waiterCounts = new EnumMap<>(Priority.class);
        Stream.of(Priority.values())
                .forEach(priority ->
                        waiterCounts.put(priority, scheduler.getQueueView(quota).size(priority)));

        return new QuotaSnapshot(
                quota.name,
                config.mode.toString(),
                isStoreShared,
                adaptations.addAdaptiveLimit(
                        quota, UsageReader.toUses(quota, config.total, config.totalOrigins, total.used())),
                toBalances(quota, null, total),
                config.perKey.limits().getEnforced().stream()
                        .map(Limit::toString)
                        .toList(),
                activity.get(quota).counters().getInFlightCount(),
                waiterCounts,
                adaptations.describeAdaptations(quota),
                config.layers.describeOverrides(),
                config.layers.describeSettings(),
                config.mayKeepLedger(),
                adaptations.describeThrottling(quota),
                activity.get(quota).headerLimits().findRecentLimit(),
                adaptations.describeQueueDelay(quota),
                adaptations.describeKvCache(quota),
                activity.get(quota).alternatives().getCounts(),
                runs,
                keys);
    }

    private QuotaSnapshot.Key buildKeySnapshot(
            Quota quota,
            QuotaConfig config,
            KeyUsage state,
            List<Use> total,
            QueueView.@Nullable WaiterInfo oldestWaiter) {
        HotKeyTracker.KeyCounts count = state.count;
        KeyPolicy policy = state.policy;
        EnforcementMode mode = config.mode == EnforcementMode.ENFORCE ? policy.mode() : config.mode;
        List<Use> limits = UsageReader.toUses(quota, policy.limits(), policy.origins(), state.reading.used());
        List<Adaptation> breakers = adaptations.describeAdaptations(quota, count.key());
        List<Balance> balances = toBalances(quota, count.key(), state.reading);
        List<String> spentBudgets = findSpentBudgets(quota, count.key(), balances);
        return new QuotaSnapshot.Key(
                count.key(),
                policy.tier(),
                mode.toString(),
                policy.weight(),
                limits,
                balances,
                spentBudgets,
                scheduler.getQueueView(quota).size(count.key()),
                Math.round(count.calls()),
                Math.round(count.refusals()),
                oldestWaiter == null ? count.priority() : oldestWaiter.priority(),
                Micros.toDuration(Math.max(
                        count.calls() < 0.5 ? 0 : Math.round(count.waitedMicros() / count.calls()),
                        oldestWaiter == null ? 0 : timeSource.nowMicros() - oldestWaiter.waitStartMicros())),
                count.priority() != null || oldestWaiter != null || state.reading.tier() != null,
                breakers,
                mode == EnforcementMode.PAUSED && policy.mode() != EnforcementMode.PAUSED
                        ? KeyStatusFormatter.formatPausedQuotaStatus(
                                activity.get(quota).alternatives().getFallbackQuotas())
                        : config.mode != EnforcementMode.SHADOW && policies.lacksSettings(quota, config, count.key())
                                ? KeyStatusFormatter.MISSING_SETTINGS_MESSAGE
                                : new KeyStatusFormatter(
                                                mode,
                                                breakers,
                                                adaptations.describeBackoff(quota),
                                                findWaitCause(quota, count.key(), oldestWaiter),
                                                spentBudgets,
                                                limits.stream()
                                                        .filter(use -> !hasCreditFor(use, state.reading))
                                                        .toList(),
                                                total)
                                        .formatStatus(
                                                state.reading.maxKeysReached()
                                                                && !policy.limits()
                                                                        .isEmpty()
                                                        ? config.totalScope.getMaxKeys()
                                                        : null));
    }

    /** A budget rarely reaches zero, since it refuses a call as soon as the call's hold exceeds the remainder. */
    private List<String> findSpentBudgets(Quota quota, String key, List<Balance> balances) {
        long cutoffMicros = timeSource.nowMicros() - RECENT_REFUSAL_MICROS;
        List<String> refusingLimits = activity.get(quota).decisionLog().listDecisions(key).stream()
                .filter(decision -> decision.outcome() == LoggedDecision.Outcome.REFUSED
                        && decision.timeMicros() > cutoffMicros
                        && decision.blockingQuota().equals(quota.name))
                .map(LoggedDecision::limit)
                .toList();
        return balances.stream()
                .filter(balance -> refusingLimits.contains(balance.budget())
                        && balance.remaining().add(balance.held()).doubleValue()
                                < NEARLY_SPENT_FRACTION * balance.limit().doubleValue())
                .map(Balance::budget)
                .toList();
    }

    private @Nullable String findWaitCause(Quota quota, String key, QueueView.@Nullable WaiterInfo oldestWaiter) {
        QueueView queue = scheduler.getQueueView(quota);
        // A key has waiting calls but no oldest waiter while all their claims are with the store.
        return queue.size(key) == 0
                ? null
                : KeyStatusFormatter.formatWaitCause(
                        quota,
                        oldestWaiter == null ? null : oldestWaiter.blockReason(),
                        storeName,
                        oldestWaiter == null || queue.isAwaitingStoreSince(timeSource.nowMicros() - SLOW_REPLY_MICROS));
    }

    /** Called before the total is lowered to the {@code remaining} capacity that a provider's headers report. */
    public void recordReportedRemaining(Quota quota, String unit, double remaining) {
        QuotaConfig config = quota.getConfig();
        if (config.backoff && remaining >= 0) {
            activity.get(quota)
                    .headerLimits()
                    .recordRemaining(
                            unit,
                            remaining,
                            usageReader.peekUsage(quota, config.createTotalItem(), config.totalOrigins));
        }
    }

    private static List<Balance> toBalances(Quota quota, @Nullable String key, UsageReading reading) {
        return reading.budgets().stream()
                .map(budgetStatus -> AmountConverter.toBalance(quota.name, key, budgetStatus))
                .toList();
    }

    private static boolean hasCreditFor(Use use, UsageReading reading) {
        return reading.budgets().stream()
                .anyMatch(budgetStatus -> budgetStatus.usesCredit()
                        && budgetStatus.getCreditBalance() > 0
                        && budgetStatus.budget().toString().equals(use.limit()));
    }

    public QuotaStats getStats(Quota quota) {
        return new LiveQuotaStats(
                quota,
                activity.get(quota).counters(),
                activity.get(quota).spendCounters(),
                scheduler,
                adaptations,
                usageReader);
    }
}
