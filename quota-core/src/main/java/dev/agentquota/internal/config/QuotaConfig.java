package dev.agentquota.internal.config;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Caller;
import dev.agentquota.Priority;
import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.limit.ConcurrencySetting;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.spi.QuotaDescriptor;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Costs;
import dev.agentquota.store.DerivedUnits;
import dev.agentquota.store.UsageScope;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** A quota's settings, compiled for the planner. Immutable: each change creates a new instance. */
public final class QuotaConfig {
    private static final long MICROS_PER_SECOND = 1_000_000;

    /** Read on every tool call. The race to set it is benign, because a descriptor is immutable. */
    private @Nullable QuotaDescriptor cachedDescriptor;

    /** Shedding starts when the load of {@code signal} exceeds {@code threshold}. */
    public record SheddingRule(double threshold, String signal) {
        public static final String SCOPE_PREFIX = "shed";

        /** The name of the built-in signal that measures the utilization of the quota's total. */
        public static final String USAGE_SIGNAL = "usage";
    }

    /**
     * A key's limits are halved when {@code failureRate} is reached among at least {@code minCalls} calls within the
     * window.
     */
    public record BreakerRule(double failureRate, int minCalls, long windowMicros) {}

    public final SettingLayers layers;
    public final LimitSet total;
    public final Map<Limit, SettingLayers.Origin> totalOrigins;
    public final KeyPolicy perKey;
    public final EnforcementMode mode;
    public final @Nullable KeyBy keyBy;

    /** The name of the key settings source, or null. */
    public final @Nullable String keySettings;

    /** Is -1 if {@code max-wait} is not set. */
    public final long maxWaitMicros;

    public final long agingMicros;
    public final long reservationTimeoutMicros;
    public final int maxQueue;
    public final double borrowFloor;
    public final boolean backoff;

    /** Whether {@code total.concurrency} is {@code auto}. */
    public final boolean hasAdaptiveLimit;

    public final long targetQueueDelayMicros;

    /** Is 0 if {@code kv-cache} is not set. */
    public final long kvCacheTokens;

    public final AlertThresholds alertThresholds;
    private final @Nullable Boolean ledger;
    private final boolean hasCostBudget;
    private final boolean isImportIncomplete;
    public final @Nullable SheddingRule shed;
    public final @Nullable BreakerRule breaker;
    public final UsageScope totalScope;
    private final UsageScope keysScope;

    /** The limited units other than requests. */
    final List<String> units;

    /** The additional units in which calls within a run must declare a cost. */
    public final List<String> runUnits;

    /** Whether any key or tier has a {@code per-run} limit. */
    public final boolean hasRunLimits;

    /** Whether keys without a {@code keys} entry have limits, or may get them from a source. */
    public final boolean limitsEveryKey;

    private final Map<String, KeyPolicy> tiers = new HashMap<>();
    private final Map<String, KeyPolicy> tiersIgnoringCase = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
    private final KeyPolicyIndex keyPolicies;
    private final Map<List<String>, KeyPolicy> policiesByKeyAndTier = new ConcurrentHashMap<>();
    private final Map<String, UsageScope> scopesByTier = new HashMap<>();
    private final Map<List<String>, UsageScope> scopes = new ConcurrentHashMap<>();
    private final double[] reservedFractions = new double[Priority.values().length];

    final long createdAt;

    /** The budgets tracked for every key regardless of its tier, so that spend is preserved when its tier changes. */
    final List<Limit> trackedKeyBudgets;

    /** Reuses the unchanged limit objects of {@code previous}, because stores detect changes by identity. */
    QuotaConfig(
            String quota,
            SettingLayers layers,
            int defaultMaxKeys,
            @Nullable QuotaConfig previous,
            boolean isImportIncomplete,
            long now) {
        this.isImportIncomplete = isImportIncomplete;
        createdAt = now;

        this.layers = layers;
        totalOrigins = layers.resolveLimits(Map.of(), Setting.TOTAL, "");
        trackedKeyBudgets = layers.getBudgets(layers.getGeneralSettings()
                .filter(setting -> setting.group().equals(Setting.PER_KEY)
                        || setting.group().equals(Setting.TIERS)));
        total = LimitSet.of(
                        List.copyOf(totalOrigins.keySet()),
                        layers.getBudgets(Stream.of(new Setting(Setting.TOTAL, "", "rate"))),
                        limit -> null)
                .withChangeTime(previous == null ? null : previous.total, now);
        perKey = compilePolicy(KeyPolicy.NONE, Setting.PER_KEY, "", previous == null ? null : previous.perKey);
        for (String tier : layers.getNames(Setting.TIERS)) {
            tiers.put(
                    tier,
                    compilePolicy(perKey, Setting.TIERS, tier, previous == null ? null : previous.tiers.get(tier)));
        }
        new TreeMap<>(tiers).forEach(tiersIgnoringCase::putIfAbsent);
        keyPolicies = compileKeyPolicies(previous);
        mode = layers.findValue("mode", EnforcementMode.class).orElse(EnforcementMode.ENFORCE);
        keyBy = layers.findValue("key-by", KeyBy.class).orElse(null);
        keySettings = layers.findValue("key-settings", String.class).orElse(null);
        maxWaitMicros = layers.findValue("max-wait", Long.class).orElse(-1L);
        agingMicros = layers.findValue("aging", Long.class).orElse(10 * MICROS_PER_SECOND);
        reservationTimeoutMicros = Math.min(
                Limit.FOREVER,
                layers.findValue("reservation-timeout", Long.class).orElse(15 * 60 * MICROS_PER_SECOND));
        maxQueue = layers.findValue("max-queue", Long.class).orElse(10_000L).intValue();
        borrowFloor = layers.findValue("borrow-floor", Double.class).orElse(0.2);
        backoff = layers.findValue("backoff", Boolean.class).orElse(false);
        hasAdaptiveLimit = layers.getEffectiveValue(new Setting(Setting.TOTAL, "", "concurrency"))
                .filter(value -> value.parsed() instanceof ConcurrencySetting setting && setting.isAuto())
                .isPresent();
        targetQueueDelayMicros =
                layers.findValue("target-queue-delay", Long.class).orElse(MICROS_PER_SECOND / 2);
        kvCacheTokens = layers.findValue("kv-cache", Long.class).orElse(0L);
        alertThresholds = layers.findValue("alert-at", AlertThresholds.class).orElse(AlertThresholds.DEFAULT);
        ledger = layers.findValue("ledger", Boolean.class).orElse(null);
        shed = !hasSettingsInGroup("shed")
                ? null
                : new SheddingRule(
                        layers.findValue("shed", "", "above", Double.class).orElse(0.8),
                        layers.findValue("shed", "", "signal", String.class).orElse(SheddingRule.USAGE_SIGNAL));
        breaker = !hasSettingsInGroup("breaker")
                ? null
                : new BreakerRule(
                        layers.findValue("breaker", "", "failure-rate", Double.class)
                                .orElse(0.5),
                        layers.findValue("breaker", "", "min-calls", Long.class)
                                .orElse(20L)
                                .intValue(),
                        layers.findValue("breaker", "", "window", Long.class).orElse(30 * MICROS_PER_SECOND));
        totalScope = new UsageScope(
                quota,
                Setting.TOTAL,
                "",
                new UsageScope.QuotaRules(
                        layers.findValue("max-keys", Long.class)
                                .map(Long::intValue)
                                .orElse(defaultMaxKeys),
                        layers.findValue("shard", String.class).orElse(""),
                        layers.findValue("on-store-failure", UsageScope.FailurePolicy.class)
                                .orElse(null),
                        agingMicros,
                        Stream.concat(Stream.of(""), tiers.keySet().stream()).toList(),
                        alertThresholds.getLowest()));
        keysScope = getScope(Setting.KEYS);
        tiers.keySet().forEach(tier -> scopesByTier.put(tier, totalScope.withNameAndTier(Setting.KEYS, tier)));
        List<KeyPolicy> generalPolicies =
                Stream.concat(Stream.of(perKey), tiers.values().stream()).toList();
        limitsEveryKey = keySettings != null
                || generalPolicies.stream().anyMatch(policy -> policy.limits().hasEnforcedLimit());
        List<KeyPolicyIndex.PolicySummary> summaries = Stream.concat(
                        generalPolicies.stream().map(KeyPolicyIndex.PolicySummary::of), keyPolicies.getSummaries())
                .toList();
        units = Stream.concat(
                        KeyPolicyIndex.getCostUnits(total),
                        summaries.stream().flatMap(summary -> summary.units().stream()))
                .distinct()
                .toList();
        runUnits = Stream.concat(
                        summaries.stream().flatMap(summary -> summary.runUnits().stream()),
                        kvCacheTokens > 0 ? Stream.of(Limit.INPUT_TOKENS) : Stream.empty())
                .distinct()
                .toList();
        hasRunLimits = summaries.stream().anyMatch(KeyPolicyIndex.PolicySummary::hasRunLimit);
        hasCostBudget = total.hasCostBudget()
                || perKey.limits().hasCostBudget()
                || keyPolicies.getSummaries().anyMatch(KeyPolicyIndex.PolicySummary::hasCostBudget);
        computeReservedFractions(quota);
    }

    /** Recompiles only the keys whose overrides changed, unless the settings that all keys inherit have changed. */
    private KeyPolicyIndex compileKeyPolicies(@Nullable QuotaConfig previous) {
        KeyPolicyIndex previousPolicies = previous == null ? KeyPolicyIndex.NONE : previous.keyPolicies;
        boolean isIncremental = previous != null
                && layers.hasSameBaseLayers(previous.layers)
                && perKey.equals(previous.perKey)
                && tiers.equals(previous.tiers)
                && trackedKeyBudgets.equals(previous.trackedKeyBudgets)
                && KeyPolicy.getBorrowableUnits(total).equals(KeyPolicy.getBorrowableUnits(previous.total));
        KeyPolicyIndex policies = isIncremental ? previousPolicies : KeyPolicyIndex.NONE;
        for (String key : isIncremental
                ? layers.findKeysWithChangedOverrides(requireNonNull(previous).layers)
                : layers.getNames(Setting.KEYS)) {
            policies = policies.withPolicy(
                    key,
                    layers.hasKeyEntry(key)
                            ? compilePolicy(getParentPolicy(key), Setting.KEYS, key, previousPolicies.findPolicy(key))
                            : null);
        }
        return policies;
    }

    private KeyPolicy compilePolicy(KeyPolicy parent, String group, String name, @Nullable KeyPolicy previous) {
        List<Limit> trackedBudgets = Stream.concat(
                        trackedKeyBudgets.stream(),
                        layers.getBudgets(Stream.of(new Setting(group, name, "rate"))).stream())
                .toList();
        return parent.applySettings(
                layers,
                group,
                name,
                total,
                trackedBudgets,
                limits -> limits.withChangeTime(previous == null ? null : previous.limits(), createdAt));
    }

    private boolean hasSettingsInGroup(String group) {
        return layers.getGeneralSettings().anyMatch(setting -> setting.group().equals(group));
    }

    private KeyPolicy getParentPolicy(String key) {
        return layers.findValue(Setting.KEYS, key, "tier", String.class)
                .map(tiers::get)
                .orElse(perKey);
    }

    private void computeReservedFractions(String quota) {
        double reserved = 0;
        for (Priority priority : Priority.values()) {
            reservedFractions[priority.level()] = Math.min(1, reserved);
            String field = priority.name().toLowerCase(Locale.ROOT);
            // Rounded to remove floating-point error, so that 10% + 20% is exactly 30%.
            reserved = Math.rint((reserved
                                    + layers.findValue("reserve", "", field, Double.class)
                                            .orElse(0.0))
                            * 1e12)
                    / 1e12;
            if (reserved > 1) {
                throw new QuotaConfigurationException(
                        quota, "reserve." + field, "the reserves add up to more than 100%");
            }
        }
    }

    /** Returns the key for a call that specifies none. */
    public @Nullable String resolveDefaultKey(Caller caller) {
        String key = keyBy == null ? null : keyBy.resolveKey(caller);
        return key != null ? key : caller.tenant() != null ? caller.tenant() : caller.agent();
    }

    public KeyPolicy resolvePolicy(@Nullable String key, @Nullable String callerTier) {
        KeyPolicy tier = callerTier == null ? null : findTierPolicy(callerTier);
        KeyPolicy keyPolicy = key == null ? null : keyPolicies.findPolicy(key);
        if (keyPolicy == null) {
            return tier == null ? perKey : tier;
        }
        String name = requireNonNull(key);
        if (tier == null || layers.getTopValue(new Setting(Setting.KEYS, name, "tier")) != null) {
            return keyPolicy;
        }
        return policiesByKeyAndTier.computeIfAbsent(
                List.of(name, requireNonNull(tier.tier())), _ -> compilePolicy(tier, Setting.KEYS, name, null));
    }

    boolean hasKeyEntry(String key) {
        return keyPolicies.findPolicy(key) != null;
    }

    @Nullable
    KeyPolicy findTierPolicy(String name) {
        KeyPolicy exact = tiers.get(name);
        return exact != null ? exact : tiersIgnoringCase.get(name);
    }

    /** Returns the cached descriptor. {@code derivedUnits} must be the same on every call. */
    public QuotaDescriptor toDescriptor(DerivedUnits derivedUnits) {
        QuotaDescriptor descriptor = cachedDescriptor;
        if (descriptor == null) {
            descriptor = createDescriptor(derivedUnits);
            cachedDescriptor = descriptor;
        }
        return descriptor;
    }

    private QuotaDescriptor createDescriptor(DerivedUnits derivedUnits) {
        return new QuotaDescriptor(
                Stream.of(units, runUnits, keySettings == null ? List.<String>of() : List.of(Limit.USD))
                        .flatMap(List::stream)
                        .map(derivedUnits::getBaseUnit)
                        .filter(unit -> !unit.equals(Limit.REQUESTS) && mode != EnforcementMode.SHADOW)
                        .collect(Collectors.toUnmodifiableSet()),
                total.getEnforced().stream().anyMatch(limit -> !limit.isConcurrency() && !limit.isBudget()),
                totalScope.getShard());
    }

    /** Whether calls under {@code policy} are recorded in the ledger. */
    public boolean keepsLedger(KeyPolicy policy) {
        return ledger != null ? ledger : hasCostBudget || policy.limits().hasCostBudget();
    }

    /** Whether the total, the keys or a tier have a cost budget. */
    public boolean hasCostBudget() {
        return hasCostBudget;
    }

    public boolean mayKeepLedger() {
        return ledger != null ? ledger : hasCostBudget || keySettings != null;
    }

    /** Returns whether this quota's spend is partial, because of an incomplete import. See {@link ImportMarker}. */
    public boolean awaitsImport() {
        return isImportIncomplete && hasDurableUsage();
    }

    /** Whether any key or the total may have a budget or a ledger. */
    boolean hasDurableUsage() {
        return total.hasBudget()
                || perKey.limits().hasBudget()
                || keySettings != null
                || hasCostBudget
                || mayKeepLedger()
                || keyPolicies.getSummaries().anyMatch(KeyPolicyIndex.PolicySummary::hasBudget);
    }

    public boolean hasTiers() {
        return !tiers.isEmpty();
    }

    /** Returns the fraction of the total that is reserved for priorities higher than {@code priority}. */
    public double getReservedFraction(Priority priority) {
        return reservedFractions[priority.level()];
    }

    /** Creates a claim item for reading the total's usage. */
    public ClaimItem createTotalItem() {
        return ClaimItem.of(totalScope, null, total);
    }

    public boolean hasAdaptations() {
        return backoff || shed != null || breaker != null || hasAdaptiveLimit || kvCacheTokens > 0;
    }

    public UsageScope getScope(String name) {
        return getScope(name, KeyPolicy.NONE);
    }

    /** Returns the scope {@code name} for the tier of {@code policy}. */
    public UsageScope getScope(String name, KeyPolicy policy) {
        return getScope(name, Objects.requireNonNullElse(policy.tier(), ""));
    }

    public UsageScope getScope(String name, String tier) {
        return scopes.computeIfAbsent(List.of(name, tier), id -> totalScope.withNameAndTier(name, tier));
    }

    /** A tier that a key's entry assigns is not stored, so that a read cannot mistake it for a caller's after its removal. */
    public UsageScope getKeysScope(KeyPolicy policy) {
        return policy.tier() == null || (policy.hasKeyEntry() && policy.isTierAssigned())
                ? keysScope
                : requireNonNull(scopesByTier.get(policy.tier()));
    }

    /** Creates a claim item for reading a key's usage. */
    public ClaimItem createKeyItem(String key, KeyPolicy policy) {
        return new ClaimItem(
                getKeysScope(policy),
                key,
                policy.limits(),
                Costs.NONE,
                ClaimItem.LimitFilter.ALL,
                0,
                0,
                false,
                policy.hasKeyEntry());
    }
}
