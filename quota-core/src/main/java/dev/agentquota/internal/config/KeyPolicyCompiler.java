package dev.agentquota.internal.config;

import dev.agentquota.limit.Limit;
import dev.agentquota.limit.Quantity;
import dev.agentquota.limit.RateSetting;
import java.math.BigDecimal;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Compiles key policies by applying a source's key settings to one quota's config. Immutable. */
public final class KeyPolicyCompiler {

    public final QuotaConfig config;

    /**
     * One budget of each kind that the source has returned for any key. Every key tracks them, like the tiers' budgets.
     */
    private final List<Limit> budgets;

    /** The budgets that a key with no budget on money tracks, so that a later plan finds its spend. */
    private final List<Limit> moneyBudgets;

    public KeyPolicyCompiler(QuotaConfig config) {
        this(config, List.of(), List.of());
    }

    private KeyPolicyCompiler(QuotaConfig config, List<Limit> budgets, List<Limit> moneyBudgets) {
        this.moneyBudgets = moneyBudgets;
        this.config = config;
        this.budgets = budgets;
    }

    public KeyPolicyCompiler withConfig(QuotaConfig newConfig) {
        return new KeyPolicyCompiler(newConfig, budgets, moneyBudgets);
    }

    public List<Limit> getTrackedBudgets() {
        return budgets;
    }

    public boolean tracksMoneySpend() {
        return !moneyBudgets.isEmpty();
    }

    /** Returns a compiler whose keys with no budget on money count their spend by day, week and month. */
    public KeyPolicyCompiler withMoneySpendTracked(SettingValueParser parser) {
        Setting rate = new Setting(Setting.PER_KEY, "", "rate");
        return new KeyPolicyCompiler(
                config,
                budgets,
                parser.units().expandQuantity(new Quantity(BigDecimal.ONE, Limit.USD)).stream()
                        .map(money -> "1M %1$s/day, 1M %1$s/week, 1M %1$s/month".formatted(money.unit()))
                        .flatMap(text -> parser.parseValue(rate, text).getBudgets())
                        .toList());
    }

    /** Returns a compiler that also tracks the budgets of {@code keySettings}, or this instance if it already does. */
    public KeyPolicyCompiler withTrackedBudgets(KeySettings keySettings) {
        List<Limit> combined = Stream.concat(
                        budgets.stream(),
                        keySettings
                                .getBudgets()
                                .filter(budget -> budgets.stream().noneMatch(budget::isCompatibleWith)))
                .limit(RateSetting.MAX_ITEM_COUNT)
                .toList();
        return combined.size() == budgets.size() ? this : new KeyPolicyCompiler(config, combined, moneyBudgets);
    }

    public KeyPolicy getPolicy(String key, @Nullable String callerTier, KeySettings keySettings) {
        KeyPolicy tier = callerTier == null ? null : config.findTierPolicy(callerTier);
        String tierName = tier == null ? "" : Objects.requireNonNull(tier.tier());
        String name = config.hasKeyEntry(key) ? key : "";
        Object cacheKey = name.isEmpty() ? tierName : List.of(tierName, name);
        Map<Object, KeyPolicy> policies = keySettings.getPolicyCache(this);
        KeyPolicy cached = policies.get(cacheKey);
        return cached != null
                ? cached
                : policies.computeIfAbsent(cacheKey, _ -> compilePolicy(name, tierName, keySettings));
    }

    /** An empty {@code name} compiles the policy shared by all keys without a {@code keys} entry. */
    private KeyPolicy compilePolicy(String name, String callerTier, KeySettings keySettings) {
        KeyPolicy policy = compilePolicy(name, callerTier, keySettings, List.of());
        boolean hasMoneyBudget = policy.limits().getEnforced().stream()
                .anyMatch(limit -> limit.isBudget()
                        && moneyBudgets.stream()
                                .anyMatch(money -> money.getUnit().equals(limit.getUnit())));
        return hasMoneyBudget || moneyBudgets.isEmpty()
                ? policy
                : compilePolicy(name, callerTier, keySettings, moneyBudgets);
    }

    private KeyPolicy compilePolicy(String name, String callerTier, KeySettings keySettings, List<Limit> extraBudgets) {
        SettingLayers layers = config.layers.withSource(keySettings.toLayer(name));
        KeyPolicy tier = config.findTierPolicy(
                layers.findValue(Setting.KEYS, name, "tier", String.class).orElse(callerTier));
        List<Limit> trackedBudgets = Stream.of(
                        config.trackedKeyBudgets,
                        layers.getBudgets(Stream.of(new Setting(Setting.KEYS, name, "rate"))),
                        budgets,
                        extraBudgets)
                .flatMap(List::stream)
                .toList();
        return (tier == null ? config.perKey : tier)
                .applySettings(
                        layers,
                        Setting.KEYS,
                        name,
                        config.total,
                        trackedBudgets,
                        limits -> limits.withChangeTime(null, config.createdAt));
    }
}
