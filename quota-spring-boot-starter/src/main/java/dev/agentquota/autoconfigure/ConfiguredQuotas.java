package dev.agentquota.autoconfigure;

import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.QuotaSpec;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.aop.model.QuotaSetupException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.springframework.core.env.ConfigurableEnvironment;

/**
 * The settings under {@code agent-quota.quotas}. Each setting is taken entirely from the first property source that
 * defines it.
 */
final class ConfiguredQuotas {
    private record QuotaProperty(RawProperty property, SettingAddress address) {}

    private final ConfigurableEnvironment environment;
    private final Map<SettingAddress, List<QuotaProperty>> propertiesByAddress = new LinkedHashMap<>();

    private ConfiguredQuotas(ConfigurableEnvironment environment) {
        this.environment = environment;
    }

    /**
     * Reads the settings from {@code environment}.
     *
     * @param annotatedQuotaNames the quotas that annotations name, which environment variables may refer to
     */
    static ConfiguredQuotas read(ConfigurableEnvironment environment, Set<String> annotatedQuotaNames) {
        List<RawProperty> properties = RawProperty.of(environment);
        EnvironmentVariableParser variableParser = new EnvironmentVariableParser(
                properties.stream()
                        .filter(property -> !property.variable())
                        .flatMap(property -> SettingAddress.parse(property.relativeName()).stream())
                        .toList(),
                annotatedQuotaNames);
        ConfiguredQuotas configured = new ConfiguredQuotas(environment);
        for (RawProperty property : properties) {
            property.runLenientIfReferenced(environment, () -> {
                (property.variable() ? variableParser.parse(property) : SettingAddress.parse(property.relativeName()))
                        .ifPresent(address -> configured.addProperty(new QuotaProperty(property, address)));
            });
        }
        return configured;
    }

    private void addProperty(QuotaProperty setting) {
        setting.property.checkNotCoerced(setting.address.quota());
        setting.property.checkNotCoerced(setting.address.entry());
        List<QuotaProperty> existing = propertiesByAddress.computeIfAbsent(
                setting.address.normalize(), normalizedAddress -> new ArrayList<>());
        if (existing.isEmpty() || existing.get(0).property.source().equals(setting.property.source())) {
            existing.add(setting);
        }
    }

    /** Validates one setting, and throws {@link IllegalArgumentException} if it is invalid. */
    interface SettingValidator {
        void validateSetting(String quota, String setting, String value);
    }

    void validateSettings(SettingValidator validator) {
        for (QuotaProperty setting :
                propertiesByAddress.values().stream().flatMap(List::stream).toList()) {
            try {
                validator.validateSetting(
                        setting.address.quota(), setting.address.toSettingPath(), resolveValue(setting.property));
            } catch (IllegalArgumentException e) {
                throw setting.property.createException(e.getMessage());
            }
        }
    }

    void addTo(QuotasBuilder builder) {
        propertiesByAddress.forEach((normalizedAddress, settings) ->
                builder.quota(normalizedAddress.quota(), spec -> addTo(spec, normalizedAddress, settings)));
    }

    private void addTo(QuotaSpec spec, SettingAddress normalizedAddress, List<QuotaProperty> settings) {
        Map<Integer, String> items = new TreeMap<>();
        for (QuotaProperty setting : settings) {
            String value = resolveValue(setting.property);
            if (setting.address.index() >= 0) {
                items.merge(setting.address.index(), value, (first, second) -> first + ", " + second);
            } else if (normalizedAddress.isEmptyTier() ? value.isEmpty() : !normalizedAddress.isSection()) {
                spec.set(setting.address.toSettingPath(), value);
            } else if (!value.isEmpty()) {
                throw setting.property.createException(
                        "this is a section and takes no value. Put the value under a setting, " + "such as "
                                + getExampleSetting(normalizedAddress) + getColonHint(setting.property));
            }
        }
        if (!items.isEmpty()) {
            spec.set(settings.get(0).address.toSettingPath(), String.join(", ", items.values()));
        }
    }

    private String resolveValue(RawProperty property) {
        try {
            return environment
                    .resolveRequiredPlaceholders(property.getRawValue())
                    .strip();
        } catch (IllegalArgumentException e) {
            throw property.createException(e.getMessage());
        }
    }

    /** Translates the engine's {@code error} into one that names the property that caused it. */
    RuntimeException translateException(QuotaConfigurationException error) {
        String path = Objects.requireNonNullElse(error.setting(), "");
        List<QuotaProperty> settings = SettingAddress.parse("quotas[" + error.quota() + "]." + path)
                .map(address -> propertiesByAddress.get(address.normalize()))
                .orElse(null);
        if (settings != null) {
            QuotaProperty setting = settings.get(0);
            return setting.property.createException(error.problem()
                    + getColonHint(setting.property)
                    + getDotHint(setting.address)
                    + getEntryHint(setting.address));
        }
        return propertiesByAddress.keySet().stream()
                        .anyMatch(address -> address.quota().equals(error.quota()))
                ? new QuotaSetupException(
                        "agent-quota.quotas." + error.quota() + (path.isEmpty() ? "" : "." + path), error.problem())
                : error;
    }

    private static String getExampleSetting(SettingAddress section) {
        return section.isEmptyTier()
                ? "tiers." + section.entry() + ".rate"
                : switch (section.setting()) {
                    case "shed" -> "shed.above";
                    case "breaker" -> "breaker.failure-rate";
                    case "reserve" -> "reserve.critical";
                    case "perkey" -> "per-key.rate";
                    default -> "total.rate";
                };
    }

    private static String getColonHint(RawProperty property) {
        return property.getRawValue().matches("[^=]*\\.[\\w-]+\\s*=.*")
                ? ". In a .properties file, a colon or a space in a name takes a backslash: org\\:42"
                : "";
    }

    private static String getEntryHint(SettingAddress address) {
        return address.setting().matches("(?is)keys[.\\[].*")
                ? ". Each key needs at least one setting under its name, such as rate"
                : "";
    }

    private static String getDotHint(SettingAddress address) {
        Matcher matcher =
                Pattern.compile("(?i)(.+?)\\.(total|per-?key|tiers|keys)\\b.*").matcher(address.setting());
        return matcher.matches()
                ? ". If the quota's name has a dot in it, write it as \"[" + address.quota() + "." + matcher.group(1)
                        + "]\""
                : "";
    }
}
