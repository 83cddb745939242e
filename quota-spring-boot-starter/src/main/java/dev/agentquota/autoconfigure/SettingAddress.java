package dev.agentquota.autoconfigure;

import java.util.Locale;
import java.util.Objects;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * The quota and setting that a property name refers to.
 *
 * @param group {@code keys} or {@code tiers} for a setting of a named entry, otherwise empty
 * @param entry the exact name of that key or tier
 * @param setting the setting's name as written; empty if the property names only the quota or the entry
 * @param index the index in a list of limits, or -1
 */
record SettingAddress(String quota, String group, String entry, String setting, int index) {
    /**
     * A dot ends a quota's name unless a digit follows, as in gpt-4.1. Allowing other dots would hide a misspelled
     * setting.
     */
    private static final Pattern QUOTA_PATTERN =
            Pattern.compile("(?is)quotas(?:\\.?\\[(.+?)](?=[.\\[]|$)|\\.([^.\\[]+(?:\\.\\d[^.\\[]*)*))\\.?(.*)");

    private static final Pattern LIST_ITEM_PATTERN =
            Pattern.compile("(?is)(.*(?:rate|per[-_]?run|alert[-_]?at))\\[(\\d{1,9})]");
    private static final Pattern ENTRY_PATTERN =
            Pattern.compile("(?is)(keys|tiers)(?:\\.?\\[(.+)]|\\.(.+))\\.([a-z_-]+)");

    private static final Pattern EMPTY_TIER_PATTERN =
            Pattern.compile("(?is)tiers(?:\\.?\\[(.+)]|\\.([^.\\[]+(?:\\.\\d[^.\\[]*)*))");

    /**
     * Parses a property name without its {@code agent-quota.} prefix. Returns empty if it does not refer to a quota.
     */
    static Optional<SettingAddress> parse(String name) {
        Matcher quotaMatcher = QUOTA_PATTERN.matcher(name);
        if (!quotaMatcher.matches()) {
            return Optional.empty();
        }
        Matcher tierMatcher = EMPTY_TIER_PATTERN.matcher(quotaMatcher.group(3));
        if (tierMatcher.matches()
                && !LIST_ITEM_PATTERN.matcher(quotaMatcher.group(3)).matches()) {
            return Optional.of(new SettingAddress(
                    getGroupOrNext(quotaMatcher, 1), "tiers", getGroupOrNext(tierMatcher, 1), "", -1));
        }
        Matcher itemMatcher = LIST_ITEM_PATTERN.matcher(quotaMatcher.group(3));
        boolean isListItem = itemMatcher.matches();
        String path = isListItem ? itemMatcher.group(1) : quotaMatcher.group(3);
        int index = isListItem ? Integer.parseInt(itemMatcher.group(2)) : -1;
        Matcher entryMatcher = ENTRY_PATTERN.matcher(path);
        return Optional.of(
                entryMatcher.matches()
                        ? new SettingAddress(
                                getGroupOrNext(quotaMatcher, 1),
                                entryMatcher.group(1).toLowerCase(Locale.ROOT),
                                getGroupOrNext(entryMatcher, 2),
                                entryMatcher.group(4),
                                index)
                        : new SettingAddress(getGroupOrNext(quotaMatcher, 1), "", "", path, index));
    }

    private static String getGroupOrNext(Matcher matcher, int group) {
        return Objects.requireNonNullElseGet(matcher.group(group), () -> matcher.group(group + 1));
    }

    /** Returns whether this names a section rather than a setting, as YAML produces for a section with no children. */
    boolean isSection() {
        return group.isEmpty() && (setting.isEmpty() || QuotaSettings.isSection(setting));
    }

    /** Returns whether this names a tier with no settings, which is equivalent to {@code per-key}. */
    boolean isEmptyTier() {
        return !group.isEmpty() && setting.isEmpty();
    }

    /** Returns the setting's path in a {@code QuotaSpec}. */
    String toSettingPath() {
        return group.isEmpty() ? setting : group + "[" + entry + "]" + (setting.isEmpty() ? "" : "." + setting);
    }

    /** Returns an address that is equal for all spellings of one setting. */
    SettingAddress normalize() {
        return new SettingAddress(
                quota, group, entry, setting.replaceAll("[-_]", "").toLowerCase(Locale.ROOT), -1);
    }
}
