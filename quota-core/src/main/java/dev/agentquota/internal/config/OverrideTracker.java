package dev.agentquota.internal.config;

import static java.util.Objects.requireNonNull;

import dev.agentquota.internal.support.EngineLog;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.SharedEntry;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;

/**
 * This node's copy of one quota's shared entries. An entry whose name starts with {@code @} is a control entry for
 * another engine component; any other holds the {@link OverrideStack} of the setting with that name. Only changed entries
 * are parsed again. Not thread-safe.
 */
final class OverrideTracker {
    private record ParsedEntry(String name, Setting setting, OverrideStack overrides) {}

    private final SettingValueParser parser;
    private final Map<String, SharedEntry> controlEntries = new HashMap<>();
    private final Map<String, SharedEntry> overrideEntries = new HashMap<>();

    /** The names of entries that have changed since {@code layer} was last updated. */
    private Set<String> dirtyNames = new HashSet<>();

    private final Map<String, ParsedEntry> parsedEntries = new HashMap<>();
    private final TreeSet<ParsedEntry> byExpiry =
            new TreeSet<>(Comparator.<ParsedEntry>comparingLong(parsedEntry -> parsedEntry.overrides.getFirstExpiry())
                    .thenComparing(ParsedEntry::name));
    private OverrideLayer layer = OverrideLayer.NONE;

    OverrideTracker(SettingValueParser parser) {
        this.parser = parser;
    }

    Optional<SharedEntry> findSharedEntry(String name) {
        return Optional.ofNullable(overrideEntries.get(name));
    }

    /** Returns whether an override changed. An expired entry removes the previous entry with that name. */
    boolean putSharedEntry(String name, SharedEntry sharedEntry, long now) {
        Map<String, SharedEntry> entries = name.startsWith("@") ? controlEntries : overrideEntries;
        SharedEntry unexpired = sharedEntry.getExpiryTime() > now ? sharedEntry : null;
        SharedEntry previous = unexpired == null ? entries.remove(name) : entries.put(name, unexpired);
        boolean changed = !name.startsWith("@") && !Objects.equals(unexpired, previous);
        if (changed) {
            dirtyNames.add(name);
        }
        return changed;
    }

    Map<String, SharedEntry> getControlEntries(long now) {
        controlEntries.values().removeIf(sharedEntry -> sharedEntry.getExpiryTime() <= now);
        return Map.copyOf(controlEntries);
    }

    OverrideLayer getActiveLayer(Quota quota, long now) {
        while (getNextExpiry() <= now) {
            dirtyNames.add(requireNonNull(byExpiry.pollFirst()).name);
        }
        dirtyNames.forEach(name -> reparseEntry(quota, name, now));
        dirtyNames = new HashSet<>();
        return layer;
    }

    long getNextExpiry() {
        return byExpiry.isEmpty() ? Limit.FOREVER : byExpiry.first().overrides.getFirstExpiry();
    }

    /** Needed when the base configuration changes, because parsing a stored override can depend on it. */
    void invalidateParsedEntries() {
        dirtyNames.addAll(overrideEntries.keySet());
    }

    private void reparseEntry(Quota quota, String name, long now) {
        ParsedEntry previous = parsedEntries.remove(name);
        if (previous != null) {
            byExpiry.remove(previous);
            layer = layer.withOverrides(previous.setting, OverrideStack.NONE);
        }
        SharedEntry sharedEntry = overrideEntries.computeIfPresent(
                name, (_, existing) -> existing.getExpiryTime() > now ? existing : null);
        if (sharedEntry == null) {
            return;
        }
        try {
            Setting setting = Setting.parse(name);
            ParsedEntry parsedEntry = new ParsedEntry(
                    name,
                    setting,
                    OverrideStack.of(sharedEntry, setting, parser, quota.getBaseConfig().layers)
                            .withoutExpired(now));
            parsedEntries.put(name, parsedEntry);
            byExpiry.add(parsedEntry);
            layer = layer.withOverrides(setting, parsedEntry.overrides);
        } catch (IllegalArgumentException e) {
            EngineLog.warn("Ignoring a stored override of quota " + MessageText.quote(quota.name), e);
        }
    }
}
