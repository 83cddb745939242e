package dev.agentquota.autoconfigure;

import java.util.ArrayList;
import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.springframework.core.env.ConfigurableEnvironment;

/**
 * Parses environment variables such as {@code AGENT_QUOTA_QUOTAS_LLM_PER_KEY_RATE}. A variable cannot represent case or
 * punctuation, so it matches the name from a file or an annotation that has the same letters and digits.
 */
final class EnvironmentVariableParser {
    private static final List<String> SETTING_PATHS =
            QuotaSettings.getSettingPaths(QuotaSettings.class).toList();
    private static final String KEY_FIELD_REGEX = QuotaSettings.getSettingPaths(QuotaSettings.Key.class)
            .collect(Collectors.joining("|"))
            .replace("-", "_?");
    private static final String QUOTAS_PREFIX = "quotas_";
    private static final Pattern SETTING_SUFFIX = Pattern.compile("(?i)_(?:"
            + "(?<group>keys|tiers)_(?<entry>.+)_(?<field>" + KEY_FIELD_REGEX + ")|(?<setting>"
            + String.join("|", SETTING_PATHS).replace("-", "_?").replace('.', '_')
            + "))(?:_(?<index>\\d{1,9})_?)?");

    /** One way to split a variable's name into a quota name and a setting. */
    private record Split(String quota, Matcher settingMatcher) {}

    private final Set<String> quotaNames = new HashSet<>();
    private final Collection<SettingAddress> declaredAddresses;

    EnvironmentVariableParser(Collection<SettingAddress> declaredAddresses, Set<String> annotatedQuotaNames) {
        this.declaredAddresses = declaredAddresses;
        quotaNames.addAll(annotatedQuotaNames);
        declaredAddresses.forEach(address -> quotaNames.add(address.quota()));
    }

    /** Returns the address of {@code variable}, or empty if it does not refer to a quota. */
    Optional<SettingAddress> parse(RawProperty variable) {
        if (!hasQuotasPrefix(variable)) {
            return Optional.empty();
        }
        Split split = selectSplit(variable);
        Matcher matcher = split.settingMatcher;
        String nameSegment = split.quota;
        String quota = findKnownName(variable, nameSegment, quotaNames.stream())
                .orElseGet(() -> deriveQuotaName(variable, nameSegment));
        int index = matcher.group("index") == null ? -1 : Integer.parseInt(matcher.group("index"));
        if (matcher.group("group") == null) {
            String setting = findKnownName(variable, matcher.group("setting"), SETTING_PATHS.stream())
                    .orElseThrow();
            return Optional.of(new SettingAddress(quota, "", "", setting, index));
        }
        String group = matcher.group("group").toLowerCase(Locale.ROOT);
        String entry = resolveEntryName(variable, quota, group, matcher.group("entry"));
        return Optional.of(new SettingAddress(quota, group, entry, matcher.group("field"), index));
    }

    /** Rejects a variable that is intended for one of {@code quotaNames} but that nothing reads. */
    static void checkNoMisplacedVariables(ConfigurableEnvironment environment, Collection<String> quotaNames) {
        for (RawProperty property : RawProperty.of(environment)) {
            if (property.variable() && !hasQuotasPrefix(property)) {
                property.runLenientIfReferenced(environment, () -> checkNotMisplaced(property, quotaNames));
            }
        }
    }

    private static boolean hasQuotasPrefix(RawProperty variable) {
        return variable.relativeName().toLowerCase(Locale.ROOT).startsWith(QUOTAS_PREFIX);
    }

    /**
     * Rejects AGENT_QUOTA_LLM_MODE, which lacks the QUOTAS segment, but accepts an unrelated
     * AGENT_QUOTA_DEBUG_MODE=verbose.
     */
    private static void checkNotMisplaced(RawProperty variable, Collection<String> quotaNames) {
        String name = variable.relativeName();
        boolean matchesKnownQuota = findSplits(name).stream()
                .anyMatch(split -> quotaNames.stream().anyMatch(quota -> matchesRelaxed(quota, split.quota)));
        boolean isModeSetting = name.matches("(?is)(.+_)?mode")
                && Stream.of(QuotaSettings.Mode.values())
                        .anyMatch(mode -> matchesRelaxed(mode.name(), variable.getRawValue()));
        if (matchesKnownQuota || isModeSetting) {
            throw variable.createException("there is no such property. Write AGENT_QUOTA_QUOTAS_"
                    + (name.contains("_") ? "" : "NAME_") + name.toUpperCase(Locale.ROOT));
        }
    }

    private static List<Split> findSplits(String nameSegment) {
        List<Split> splits = new ArrayList<>();
        for (int end = nameSegment.indexOf('_', 1); end > 0; end = nameSegment.indexOf('_', end + 1)) {
            Matcher settingMatcher = SETTING_SUFFIX.matcher(nameSegment.substring(end));
            if (settingMatcher.matches()) {
                splits.add(new Split(nameSegment.substring(0, end), settingMatcher));
            }
        }
        return splits;
    }

    private static boolean matchesRelaxed(String name, String nameSegment) {
        return RawProperty.normalizeName(name).equals(RawProperty.normalizeName(nameSegment));
    }

    /** API_KEYS_TOTAL_RATE refers to the quota api-keys if it exists, and otherwise to a key of the quota api. */
    private Split selectSplit(RawProperty variable) {
        List<Split> splits = findSplits(variable.relativeName().substring(QUOTAS_PREFIX.length()));
        if (splits.isEmpty()) {
            throw variable.createException(
                    "it ends in no setting. Write it like AGENT_QUOTA_QUOTAS_LLM_TOTAL_RATE, with "
                            + "KEYS_NAME_RATE, TIERS_NAME_RATE or the words of one of "
                            + String.join(", ", SETTING_PATHS));
        }
        List<Split> knownQuotaSplits = splits.stream()
                .filter(split -> findKnownName(variable, split.quota, quotaNames.stream())
                        .isPresent())
                .toList();
        if (knownQuotaSplits.size() > 1) {
            throw variable.createException("its quota could be any of "
                    + knownQuotaSplits.stream().map(Split::quota).toList()
                    + ". Set it through SPRING_APPLICATION_JSON");
        }
        return (knownQuotaSplits.isEmpty() ? splits : knownQuotaSplits).get(0);
    }

    /**
     * Rejects a name that extends a known quota's. Otherwise the typo LLM_PER_KEYS_MODE would define a new quota and
     * leave llm unchanged.
     */
    private String deriveQuotaName(RawProperty variable, String nameSegment) {
        for (int end = nameSegment.indexOf('_'); end > 0; end = nameSegment.indexOf('_', end + 1)) {
            Optional<String> prefixQuota = findKnownName(variable, nameSegment.substring(0, end), quotaNames.stream());
            if (prefixQuota.isPresent()) {
                throw variable.createException("it is neither a setting of quota '" + prefixQuota.get()
                        + "' nor about another " + "known quota. Correct it, or name the new quota in a file");
            }
        }
        return nameSegment.toLowerCase(Locale.ROOT).replace('_', '-');
    }

    private String resolveEntryName(RawProperty variable, String quota, String group, String nameSegment) {
        Stream<String> entries = declaredAddresses.stream()
                .filter(address ->
                        address.quota().equals(quota) && address.group().equals(group))
                .map(SettingAddress::entry);
        return findKnownName(variable, nameSegment, entries).orElseGet(() -> {
            if (nameSegment.contains("_")) {
                throw variable.createException("the exact spelling of '" + nameSegment + "' is unknown. List it under '"
                        + group + "' in a file too, or set it through SPRING_APPLICATION_JSON");
            }
            return nameSegment.toLowerCase(Locale.ROOT);
        });
    }

    private static Optional<String> findKnownName(RawProperty variable, String nameSegment, Stream<String> names) {
        List<String> candidates = names.distinct()
                .filter(name -> matchesRelaxed(name, nameSegment))
                .sorted()
                .toList();
        if (candidates.size() > 1) {
            throw variable.createException(
                    "'" + nameSegment + "' could be any of " + candidates + ". Set it through SPRING_APPLICATION_JSON");
        }
        return candidates.stream().findFirst();
    }
}
