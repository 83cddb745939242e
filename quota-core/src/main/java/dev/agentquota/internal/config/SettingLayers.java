package dev.agentquota.internal.config;

import dev.agentquota.QuotaSnapshot;
import dev.agentquota.internal.support.Micros;
import dev.agentquota.limit.ConcurrencySetting;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.RateSetting;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.BiConsumer;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * A quota's settings in four layers of increasing precedence: annotations, configuration, one key's settings source,
 * and runtime overrides. Immutable.
 */
public record SettingLayers(
        Map<Setting, SettingValue> annotation,
        Map<Setting, SettingValue> configuration,
        Map<Setting, SettingValue> source,
        OverrideLayer override) {

    static final SettingLayers EMPTY = new SettingLayers(Map.of(), Map.of());

    static final Origin SOURCE_ORIGIN = new Origin(new Setting("", "", "key-settings"), "source");

    SettingLayers(Map<Setting, SettingValue> annotation, Map<Setting, SettingValue> configuration) {
        this(annotation, configuration, Map.of(), OverrideLayer.NONE);
    }

    /** Where a limit was set. */
    public record Origin(Setting setting, String layer) {}

    SettingLayers withOverrides(OverrideLayer overrides) {
        return new SettingLayers(annotation, configuration, Map.of(), overrides);
    }

    SettingLayers withSource(Map<Setting, SettingValue> sourceSettings) {
        return new SettingLayers(annotation, configuration, sourceSettings, override);
    }

    /** Returns the value with the highest precedence, or null. */
    @Nullable
    SettingValue getTopValue(Setting setting) {
        OverrideStack overrides = override.getOverrides(setting);
        return !overrides.isEmpty()
                ? overrides.entries().get(overrides.entries().size() - 1).value()
                : source.getOrDefault(setting, configuration.getOrDefault(setting, annotation.get(setting)));
    }

    /** Returns a setting's values in order of increasing precedence. */
    Stream<SettingValue> getValues(Setting setting) {
        return Stream.concat(
                Stream.of(annotation.get(setting), configuration.get(setting), source.get(setting))
                        .filter(Objects::nonNull),
                override.getOverrides(setting).getValues());
    }

    /** Merges all layers. For a rate, the result has every limit that no higher layer replaces. */
    Optional<SettingValue> getEffectiveValue(Setting setting) {
        return getValues(setting).reduce(SettingValue::mergeWith);
    }

    /** Returns every budget in any layer of {@code settings}, including overridden ones, largest first. */
    List<Limit> getBudgets(Stream<Setting> settings) {
        return settings.flatMap(this::getValues)
                .flatMap(SettingValue::getBudgets)
                .distinct()
                .sorted(Comparator.comparingDouble(Limit::getAmount).reversed().thenComparing(Limit::toString))
                .toList();
    }

    <T> Optional<T> findValue(String group, String name, String field, Class<T> type) {
        return Optional.ofNullable(getTopValue(new Setting(group, name, field)))
                .map(value -> type.cast(value.parsed()));
    }

    /** Finds a top-level field of the quota. */
    <T> Optional<T> findValue(String field, Class<T> type) {
        return findValue("", "", field, type);
    }

    Stream<Setting> getSettings() {
        return prependBaseSettings(override.getSettings());
    }

    /** Returns all settings except those of individual keys. */
    Stream<Setting> getGeneralSettings() {
        return prependBaseSettings(override.general().keySet().stream()).filter(setting -> !setting.isKeySetting());
    }

    private Stream<Setting> prependBaseSettings(Stream<Setting> overridden) {
        return Stream.concat(Stream.concat(annotation.keySet().stream(), configuration.keySet().stream()), overridden);
    }

    /** Returns the budgets that an override of the rate {@code setting} may replace. */
    Stream<Limit> getInheritedBudgets(Setting setting) {
        return getBudgets(getSettings()
                        .filter(other -> other.equals(setting)
                                || (!setting.name().isEmpty() && other.group().equals(Setting.PER_KEY))
                                || (setting.group().equals(Setting.KEYS)
                                        && other.group().equals(Setting.TIERS))))
                .stream();
    }

    /** Returns the effective value of every setting that is set in any layer, by path. */
    public Map<String, String> describeSettings() {
        Map<String, String> settings = new TreeMap<>();
        getSettings()
                .forEach(setting -> settings.put(
                        setting.toString(),
                        getEffectiveValue(setting).orElseThrow().text()));
        return settings;
    }

    public List<QuotaSnapshot.Overridden> describeOverrides() {
        List<QuotaSnapshot.Overridden> descriptions = new ArrayList<>();
        SettingLayers configured = withOverrides(OverrideLayer.NONE);
        override.getSettings().forEach(setting -> {
            SettingValue underlying = configured.getEffectiveValue(setting).orElse(null);
            for (OverrideStack.Entry entry : override.getOverrides(setting).entries()) {
                descriptions.add(new QuotaSnapshot.Overridden(
                        setting.toString(),
                        entry.value().text(),
                        underlying == null ? null : underlying.getReplacedText(entry.value()),
                        entry.isTemporary() ? Micros.toInstant(entry.expiresAt()) : null));
                underlying = underlying == null ? entry.value() : underlying.mergeWith(entry.value());
            }
        });
        descriptions.sort(Comparator.comparing(QuotaSnapshot.Overridden::setting));
        return descriptions;
    }

    /** Returns the names of the tiers or keys that have a setting. */
    Set<String> getNames(String group) {
        return (group.equals(Setting.KEYS) ? getSettings() : getGeneralSettings())
                .filter(setting -> setting.group().equals(group))
                .map(Setting::name)
                .collect(Collectors.toSet());
    }

    boolean hasSameBaseLayers(SettingLayers other) {
        return annotation.equals(other.annotation) && configuration.equals(other.configuration);
    }

    Set<String> findKeysWithChangedOverrides(SettingLayers previous) {
        return override.keyOverrides()
                .findChangedKeys(previous.override.keyOverrides())
                .map(Setting::name)
                .collect(Collectors.toSet());
    }

    boolean hasKeyEntry(String key) {
        return Setting.getKeySettings(key).anyMatch(setting -> getTopValue(setting) != null);
    }

    /**
     * Applies the limits of {@code group} and {@code name} to {@code inherited}, layer by layer.
     *
     * @param onAmbiguousBudget receives each inherited limit that a rate {@linkplain RateSetting#appearsToOverride appears to
     *     replace but does not}
     */
    Map<Limit, Origin> resolveLimits(
            Map<Limit, Origin> inherited,
            String group,
            String name,
            BiConsumer<Setting, Map.Entry<Limit, Origin>> onAmbiguousBudget) {
        Map<Limit, Origin> limits = new LinkedHashMap<>(inherited);
        List<Setting> settings = List.of(new Setting(group, name, "rate"), new Setting(group, name, "concurrency"));
        settings.forEach(setting ->
                applyValue(limits, annotation.get(setting), new Origin(setting, "annotation"), onAmbiguousBudget));
        settings.forEach(setting -> applyValue(
                limits, configuration.get(setting), new Origin(setting, "configuration"), onAmbiguousBudget));
        settings.forEach(setting -> applyValue(limits, source.get(setting), SOURCE_ORIGIN, onAmbiguousBudget));
        settings.forEach(setting -> override.getOverrides(setting)
                .getValues()
                .forEach(value -> applyValue(limits, value, new Origin(setting, "override"), onAmbiguousBudget)));
        return limits;
    }

    private static void applyValue(
            Map<Limit, Origin> limits,
            @Nullable SettingValue layerValue,
            Origin origin,
            BiConsumer<Setting, Map.Entry<Limit, Origin>> onAmbiguousBudget) {
        if (layerValue != null && layerValue.parsed() instanceof RateSetting rates) {
            limits.keySet().removeIf(limit -> !limit.isConcurrency() && rates.overridesLimit(limit));
            limits.entrySet().stream()
                    .filter(inheritedEntry -> rates.appearsToOverride(inheritedEntry.getKey()))
                    .forEach(inheritedEntry -> onAmbiguousBudget.accept(origin.setting, inheritedEntry));
            rates.limits().forEach(limit -> limits.put(limit, origin));
        } else if (layerValue != null && layerValue.parsed() instanceof ConcurrencySetting concurrency) {
            limits.keySet().removeIf(concurrency::overridesLimit);
            concurrency.limits().forEach(limit -> limits.put(limit, origin));
        }
    }

    /** Resolves the limits, ignoring ambiguous budgets. */
    Map<Limit, Origin> resolveLimits(Map<Limit, Origin> inherited, String group, String name) {
        return resolveLimits(inherited, group, name, (setting, inheritedEntry) -> {});
    }
}
