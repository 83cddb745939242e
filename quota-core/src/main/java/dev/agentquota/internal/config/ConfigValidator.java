package dev.agentquota.internal.config;

import static java.util.Objects.requireNonNull;

import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.RateSetting;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Stream;

/** Detects settings that are valid individually but inconsistent in combination. */
final class ConfigValidator {
    private final String quota;
    private final SettingLayers layers;
    private final Set<String> tiers;

    ConfigValidator(String quota, SettingLayers layers) {
        this.quota = quota;
        this.layers = layers;
        this.tiers = new TreeSet<>(layers.getNames(Setting.TIERS));
    }

    /**
     * Runs the checks that later definitions cannot affect. Overrides are excluded, because they may add a budget of
     * another period.
     */
    void checkConfiguration() {
        layers.resolveLimits(Map.of(), Setting.TOTAL, "", this::rejectAmbiguousBudget);
        Map<Limit, SettingLayers.Origin> perKey =
                layers.resolveLimits(Map.of(), Setting.PER_KEY, "", this::rejectAmbiguousBudget);
        Map<String, Map<Limit, SettingLayers.Origin>> limitsByTier = new HashMap<>(Map.of("", perKey));
        tiers.forEach(tier ->
                limitsByTier.put(tier, layers.resolveLimits(perKey, Setting.TIERS, tier, this::rejectAmbiguousBudget)));
        for (String key : layers.getNames(Setting.KEYS)) {
            checkTier(new Setting(Setting.KEYS, key, "tier"));
            // A key without a fixed tier can be called with any tier.
            layers.findValue(Setting.KEYS, key, "tier", String.class)
                    .map(Set::of)
                    .orElse(limitsByTier.keySet())
                    .forEach(tier -> layers.resolveLimits(
                            requireNonNull(limitsByTier.get(tier)), Setting.KEYS, key, this::rejectAmbiguousBudget));
        }
    }

    void checkComplete() {
        layers.getSettings().forEach(this::checkTotal);
    }

    void checkOverride(Setting setting) {
        checkTier(setting);
        checkTotal(setting);
    }

    private void rejectAmbiguousBudget(Setting setting, Map.Entry<Limit, SettingLayers.Origin> inherited) {
        throw new QuotaConfigurationException(
                quota,
                setting.toString(),
                "it has a budget of another period than the inherited "
                        + MessageText.quote(inherited.getKey().toString()) + " ("
                        + inherited.getValue().setting()
                        + ", " + inherited.getValue().layer()
                        + "), and the one does not replace the other. To keep both, repeat "
                        + MessageText.quote(inherited.getKey().toString())
                        + " here; to lift it, add "
                        + MessageText.quote(
                                RateSetting.Exemption.of(inherited.getKey()).toString()));
    }

    private void checkTier(Setting setting) {
        SettingValue tier = setting.field().equals("tier") ? layers.getTopValue(setting) : null;
        if (tier != null && !tiers.contains(tier.text())) {
            String similarName = Setting.findRelaxedMatch(tier.text(), tiers);
            throw new QuotaConfigurationException(
                    quota,
                    setting.toString(),
                    "there is no tier " + MessageText.quote(tier.text()) + ". "
                            + (similarName != null
                                    ? "Names are exact: write " + MessageText.quote(similarName)
                                    : (tiers.isEmpty()
                                                    ? "The quota has none"
                                                    : "The tiers are "
                                                            + tiers.stream()
                                                                    .limit(20)
                                                                    .toList())
                                            + ". To declare one that equals per-key, write 'NAME: {}' under tiers"));
        }
    }

    private void checkTotal(Setting setting) {
        Object parsedValue = requireNonNull(layers.getTopValue(setting)).parsed();
        boolean dividesTotal = setting.group().equals("reserve")
                ? !parsedValue.equals(0.0)
                : setting.field().equals("borrow") && !parsedValue.equals(1.0);
        if (dividesTotal
                && Stream.of("rate", "concurrency")
                        .allMatch(field -> layers.getTopValue(new Setting(Setting.TOTAL, "", field)) == null)) {
            throw new QuotaConfigurationException(
                    quota,
                    setting.toString(),
                    "it divides the quota's total, but there is none. Set total.rate or total.concurrency, or leave this out");
        }
    }
}
