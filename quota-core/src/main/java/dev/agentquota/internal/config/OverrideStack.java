package dev.agentquota.internal.config;

import dev.agentquota.limit.Limit;
import dev.agentquota.limit.RateSetting;
import dev.agentquota.store.SharedEntry;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;

/**
 * The active overrides of one setting, oldest first; later ones take precedence. Immutable. Each limit of a rate, and
 * each other setting, has at most one permanent override and one temporary override above it.
 */
record OverrideStack(List<Entry> entries) {
    static final OverrideStack NONE = new OverrideStack(List.of());

    /**
     * Prefix of a stored rate. Format 1 has no prefix, and in that format a budget also replaces budgets of other
     * periods.
     */
    private static final String FORMAT_2_RATE_PREFIX = " ";

    record Entry(SettingValue value, long expiresAt) {
        boolean isTemporary() {
            return expiresAt < Limit.FOREVER;
        }
    }

    /** Returns the overrides after writing {@code newEntry}, which takes effect immediately. */
    OverrideStack append(Entry newEntry) {
        List<Entry> retained = new ArrayList<>();
        for (Entry existing : entries) {
            boolean isPreserved = newEntry.isTemporary() && !existing.isTemporary();
            if (existing.value.parsed() instanceof RateSetting existingRates
                    && newEntry.value.parsed() instanceof RateSetting newRates) {
                RateSetting remainingRates = isPreserved
                        ? existingRates.withoutGlobalExemption()
                        : existingRates.withoutGlobalExemption().withoutOverriddenBy(newRates);
                if (remainingRates.size() > 0) {
                    retained.add(
                            remainingRates.equals(existingRates)
                                    ? existing
                                    : new Entry(SettingValue.of(remainingRates), existing.expiresAt));
                }
            } else if (isPreserved) {
                retained.add(existing);
            }
        }
        boolean mergesWithLast =
                !retained.isEmpty() && retained.get(retained.size() - 1).expiresAt == newEntry.expiresAt;
        retained.add(
                mergesWithLast
                        ? new Entry(
                                retained.remove(retained.size() - 1).value.mergeWith(newEntry.value),
                                newEntry.expiresAt)
                        : newEntry);
        return new OverrideStack(List.copyOf(retained));
    }

    OverrideStack withoutExpired(long now) {
        return getFirstExpiry() > now
                ? this
                : new OverrideStack(
                        entries.stream().filter(entry -> entry.expiresAt > now).toList());
    }

    long getFirstExpiry() {
        return entries.stream().mapToLong(Entry::expiresAt).min().orElse(Limit.FOREVER);
    }

    boolean isEmpty() {
        return entries.isEmpty();
    }

    Stream<SettingValue> getValues() {
        return entries.stream().map(Entry::value);
    }

    Optional<SharedEntry> toSharedEntry() {
        return isEmpty()
                ? Optional.empty()
                : Optional.of(new SharedEntry(entries.stream()
                        .map(entry -> new SharedEntry.TimedValue(serializeValue(entry.value), entry.expiresAt))
                        .toList()));
    }

    private static String serializeValue(SettingValue value) {
        return value.parsed() instanceof RateSetting ? FORMAT_2_RATE_PREFIX + value.text() : value.text();
    }

    /** Parses an entry written by {@link #toSharedEntry} or by an earlier release. */
    static OverrideStack of(
            SharedEntry sharedEntry, Setting setting, SettingValueParser parser, SettingLayers configured) {
        return new OverrideStack(sharedEntry.values().stream()
                .map(entry -> {
                    String text = entry.value();
                    SettingValue value = setting.field().equals("rate") && !text.startsWith(FORMAT_2_RATE_PREFIX)
                            ? parser.parseFormat1Rate(text, configured.getInheritedBudgets(setting))
                            : parser.parseValue(
                                    setting, setting.field().equals("tier") ? text : text.replaceFirst("^\\+", ""));
                    return new Entry(value, entry.expiresAt());
                })
                .toList());
    }
}
