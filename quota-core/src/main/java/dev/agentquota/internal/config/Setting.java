package dev.agentquota.internal.config;

import static java.util.Objects.requireNonNull;

import dev.agentquota.internal.call.QuotaKeys;
import java.util.Collection;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The path of a setting within a quota.
 *
 * @param group the first path segment, or empty for the quota's top-level fields
 * @param name the exact tier or key name, otherwise empty
 */
public record Setting(String group, String name, String field) {
    public static final String TOTAL = "total";
    static final String PER_KEY = "per-key";
    static final String TIERS = "tiers";
    static final String KEYS = "keys";

    private static final Pattern NAMED_PATH_PATTERN =
            Pattern.compile("(?is)(tiers|keys)(?:\\.?\\[(.+)]|\\.(.+))\\.([^.\\]]+)");
    private static final Pattern TIER_PATH_PATTERN =
            Pattern.compile("(?is)tiers(?:\\.?\\[(.+)]|\\.((?:(?!\\.\\p{L}).)+))");
    private static final List<String> KEY_FIELDS =
            List.of("rate", "concurrency", "borrow", "priority", "weight", "mode", "renews-on", "per-run");
    private static final Map<String, List<String>> FIELDS_BY_GROUP = new TreeMap<>(Map.of(
            "",
            List.of(
                    "key-by",
                    "key-settings",
                    "per-run",
                    "max-wait",
                    "max-queue",
                    "max-keys",
                    "aging",
                    "borrow-floor",
                    "mode",
                    "backoff",
                    "shard",
                    "on-store-failure",
                    "ledger",
                    "alert-at",
                    "reservation-timeout",
                    "target-queue-delay",
                    "kv-cache"),
            TOTAL,
            List.of("rate", "concurrency"),
            PER_KEY,
            KEY_FIELDS,
            TIERS,
            KEY_FIELDS,
            KEYS,
            Stream.concat(KEY_FIELDS.stream(), Stream.of("tier")).toList(),
            "reserve",
            List.of("critical", "high", "normal", "low"),
            "shed",
            List.of("above", "signal"),
            "breaker",
            List.of("failure-rate", "min-calls", "window")));

    /**
     * Like {@link #parse(String)}, but {@code tiers.NAME} with a blank value declares a tier, and has an empty field.
     */
    static Setting parse(String path, String value) {
        Matcher tierMatcher = TIER_PATH_PATTERN.matcher(path.strip());
        return value.isBlank() && path.length() < QuotaKeys.MAX_LENGTH && tierMatcher.matches()
                ? new Setting(TIERS, tierMatcher.group(1) != null ? tierMatcher.group(1) : tierMatcher.group(2), "")
                : parse(path);
    }

    /** Parses a path, ignoring case and dashes in its keywords. */
    static Setting parse(String path) {
        if (path.length() > 2 * QuotaKeys.MAX_LENGTH) {
            throw new IllegalArgumentException("the path is too long");
        }
        String text = path.strip();
        Matcher matcher = NAMED_PATH_PATTERN.matcher(text);
        if (matcher.matches()) {
            String name = matcher.group(2) != null ? matcher.group(2) : matcher.group(3);
            if (QuotaKeys.normalizeKey(name) == null) {
                throw new IllegalArgumentException("the name is blank");
            }
            return of(matcher.group(1).toLowerCase(Locale.ROOT), name, matcher.group(4));
        }
        int dotIndex = text.indexOf('.');
        String group = dotIndex < 0 ? "" : findRelaxedMatch(text.substring(0, dotIndex), FIELDS_BY_GROUP.keySet());
        if (group == null || (dotIndex == 0) || group.equals(TIERS) || group.equals(KEYS)) {
            throw createUnknownSettingError("");
        }
        return of(group, "", text.substring(dotIndex + 1));
    }

    static Setting of(String group, String name, String input) {
        String field = findRelaxedMatch(input, requireNonNull(FIELDS_BY_GROUP.get(group)));
        if (field == null) {
            throw createUnknownSettingError(group);
        }
        return new Setting(group, name, field);
    }

    /** Returns every setting that the entry of {@code key} may contain. */
    static Stream<Setting> getKeySettings(String key) {
        return requireNonNull(FIELDS_BY_GROUP.get(KEYS)).stream().map(field -> new Setting(KEYS, key, field));
    }

    boolean isKeySetting() {
        return group.equals(KEYS);
    }

    private static IllegalArgumentException createUnknownSettingError(String group) {
        String fields = String.join(", ", requireNonNull(FIELDS_BY_GROUP.get(group)));
        return new IllegalArgumentException("there is no such setting. "
                + (group.isEmpty()
                        ? "A quota has total.rate, total.concurrency, per-key.*, tiers.NAME.*, keys.NAME.*, reserve.*, shed.*, breaker.*, "
                                + fields
                        : "Under '" + group + "' there are " + fields));
    }

    /** Returns the candidate that equals {@code input} ignoring case and separators, or null. */
    static @Nullable String findRelaxedMatch(String input, Collection<String> candidates) {
        String normalized = normalizeName(input);
        return candidates.stream()
                .filter(candidate -> normalizeName(candidate).equals(normalized))
                .findFirst()
                .orElse(null);
    }

    private static String normalizeName(String name) {
        return name.replace("-", "").replace("_", "").replace(" ", "").toLowerCase(Locale.ROOT);
    }

    @Override
    public String toString() {
        if (name.isEmpty()) {
            return group.isEmpty() ? field : group + "." + field;
        }
        return group + (name.matches("[\\w-]+") ? "." + name : "[" + name + "]") + (field.isEmpty() ? "" : "." + field);
    }
}
