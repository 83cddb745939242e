package dev.agentquota.autoconfigure;

import dev.agentquota.aop.model.QuotaSetupException;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.springframework.beans.PropertyMatches;
import org.springframework.boot.context.properties.bind.DataObjectPropertyName;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.SystemEnvironmentPropertySource;

/** Rejects the properties under {@code agent-quota} that Boot's binder would silently ignore. */
final class PropertyValidator {
    private static final Pattern KNOWN_PROPERTY = Pattern.compile(
            "(?is)enabled|store|file\\.directory|zone|ledger\\.((record[-_]?)?retention|max[-_]?records)|units[.\\[].+|max[-_]?keys"
                    + "|max[-_]?blocked[-_]?threads|(jdbc|redis|ai)\\..+|tools[.\\[].+");
    private static final Pattern SECTION = Pattern.compile("(?i)quotas|tools|rules|file|ledger|units|jdbc|redis|ai");
    private static final Pattern RULE_PROPERTY =
            Pattern.compile("(?i)rules(\\[\\d+]|\\.\\d+)\\.(quota|path|pointcut|key|tier|max[-_]?wait)");

    private static final Pattern UTF_8_AS_LATIN_1 = Pattern.compile("[\\xC2-\\xF4][\\x80-\\xBF]");
    private static final Pattern RULE_VARIABLE = Pattern.compile("rules?_(\\d+)_(.+)");
    private static final Pattern JDBC_VARIABLE = Pattern.compile("jdbc_?(.+)");
    private static final Pattern REDIS_VARIABLE = Pattern.compile("redis_?(.+)");
    private static final Pattern FILE_VARIABLE = Pattern.compile("file_?(.*)");
    private static final Pattern LEDGER_VARIABLE = Pattern.compile("ledger_?(.*)");
    private static final Pattern MISPLACED_SETTING =
            Pattern.compile("quota_.+|(?!quotas_).+_(total|per_?key)_(rate|concurrency)");

    /** Mirrors the names under {@code agent-quota.redis}, whose properties record this package must not import. */
    private record Redis(String prefix, String timeout, String lease, String clock, String allowEviction) {}

    /** Mirrors the names under {@code agent-quota.jdbc}. */
    private record Jdbc(String initializeSchema, String tablePrefix, String timeout, String lease, String clock) {}

    private PropertyValidator() {}

    static void checkNames(ConfigurableEnvironment environment) {
        for (RawProperty property : RawProperty.of(environment)) {
            property.runLenientIfReferenced(environment, () -> {
                if (property.variable()) {
                    checkVariable(property);
                } else {
                    checkProperty(property);
                }
            });
        }
    }

    static void checkValues(QuotaProperties properties) {
        if (properties.maxKeys() < 0) {
            throw new QuotaSetupException(
                    "agent-quota.max-keys", "the value " + properties.maxKeys() + " is negative. Set it to 0 or more");
        }
        for (int i = 0; i < properties.rules().size(); i++) {
            checkRule("agent-quota.rules[" + i + "]", properties.rules().get(i));
        }
    }

    private static void checkProperty(RawProperty property) {
        String name = property.relativeName();
        if (UTF_8_AS_LATIN_1.matcher(name).find()) {
            throw property.createException(
                    "Boot reads a .properties file as ISO-8859-1, but this one is in UTF-8. Write letters "
                            + "beyond ASCII as \\uXXXX, or use YAML");
        }
        if (KNOWN_PROPERTY.matcher(name).matches()
                || RULE_PROPERTY.matcher(name).matches()
                || SettingAddress.parse(name).isPresent()
                || (SECTION.matcher(name).matches() && property.getRawValue().isBlank())) {
            return;
        }
        throw property.createException(
                name.toLowerCase(Locale.ROOT).startsWith("rules")
                        ? "there is no such property. The rules are a list, and each takes quota, path, pointcut, "
                                + "key, tier and max-wait, with one value for each"
                        : "there is no such property. Valid names are enabled, store, file.directory, zone, max-keys, "
                                + "max-blocked-threads, ledger.retention, ledger.record-retention, ledger.max-records, units.NAME, quotas.NAME.*, tools.NAME.*, rules, jdbc.*, redis.* and ai.*");
    }

    /**
     * Rejects only likely misspellings, because Kubernetes and the application may define other variables with this
     * prefix.
     */
    private static void checkVariable(RawProperty variable) {
        String suffix = variable.relativeName().toLowerCase(Locale.ROOT);
        Matcher rule = RULE_VARIABLE.matcher(suffix);
        Matcher jdbc = JDBC_VARIABLE.matcher(suffix);
        Matcher redis = REDIS_VARIABLE.matcher(suffix);
        Matcher file = FILE_VARIABLE.matcher(suffix);
        Matcher ledger = LEDGER_VARIABLE.matcher(suffix);
        if (rule.matches()) {
            if (!checkSpelling(variable, "rules_" + rule.group(1) + "_", rule.group(2), QuotaProperties.Rule.class)) {
                throw variable.createException(
                        "there is no such property. A rule takes QUOTA, PATH, POINTCUT, KEY, TIER and MAX_WAIT");
            }
        } else if (jdbc.matches()) {
            checkSpelling(variable, "jdbc_", jdbc.group(1), Jdbc.class);
        } else if (redis.matches()) {
            checkSpelling(variable, "redis_", redis.group(1), Redis.class);
        } else if (file.matches()) {
            checkSpelling(variable, "file_", file.group(1), QuotaProperties.File.class);
        } else if (ledger.matches() && !MISPLACED_SETTING.matcher(suffix).matches()) {
            checkSpelling(variable, "ledger_", ledger.group(1), QuotaProperties.Ledger.class);
        } else if (MISPLACED_SETTING.matcher(suffix).matches()) {
            throw variable.createException(
                    "there is no such property. Write it like AGENT_QUOTA_QUOTAS_LLM_TOTAL_RATE");
        } else {
            checkSpelling(variable, "", suffix, QuotaProperties.class);
        }
    }

    /**
     * Checks a variable's spelling. Boot accepts underscores for both dots and dashes, or for dots only, but no
     * mixture.
     *
     * @return whether {@code suffix} names a field of {@code propertiesType}
     * @throws QuotaSetupException if it is a near match of a field
     */
    private static boolean checkSpelling(RawProperty variable, String parent, String suffix, Class<?> propertiesType) {
        String normalizedName = RawProperty.normalizeName(suffix);
        String[] similarFields = PropertyMatches.forField(
                        normalizedName, propertiesType, normalizedName.length() > 4 ? 2 : 1)
                .getPossibleMatches();
        for (String fieldName : similarFields) {
            String expectedName = "agent_quota_" + parent
                    + DataObjectPropertyName.toDashedForm(fieldName).replace('-', '_');
            if (!variable.name().equalsIgnoreCase(expectedName)
                    && !variable.name().equalsIgnoreCase("agentquota_" + parent + fieldName)) {
                throw variable.createException(
                        "there is no such property. Write " + expectedName.toUpperCase(Locale.ROOT));
            }
            if (!(variable.source() instanceof SystemEnvironmentPropertySource)
                    && System.getenv(variable.name()) == null) {
                throw variable.createException(
                        "Boot reads such a name only from the environment, not from a file or an argument. "
                                + "Export it, or write agent-quota." + parent.replace('_', '.')
                                + DataObjectPropertyName.toDashedForm(fieldName));
            }
        }
        return similarFields.length > 0;
    }

    private static void checkRule(String name, QuotaProperties.Rule rule) {
        if ((rule.path() == null) == (rule.pointcut() == null)) {
            throw new QuotaSetupException(
                    name,
                    "a rule has either a path or a pointcut. Give exactly one. A profile or "
                            + "a variable that sets part of a rule replaces the whole list, so it must give every rule in full");
        }
        if (rule.pointcut() != null && (rule.key() != null || rule.tier() != null)) {
            throw new QuotaSetupException(
                    name,
                    "'key' and 'tier' are for a path. Drop them, and let the quota's key-by take the key from the caller");
        }
    }
}
