package dev.agentquota.internal.config;

import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Stream;

/**
 * A quota's active overrides. Per-key overrides can number in the thousands, so they are in a separate persistent map.
 * Immutable.
 */
record OverrideLayer(Map<Setting, OverrideStack> general, PersistentHashMap<Setting, OverrideStack> keyOverrides) {
    static final OverrideLayer NONE = new OverrideLayer(Map.of(), new PersistentHashMap<>());

    OverrideStack getOverrides(Setting setting) {
        return Objects.requireNonNullElse(
                setting.isKeySetting() ? keyOverrides.get(setting) : general.get(setting), OverrideStack.NONE);
    }

    OverrideLayer withOverrides(Setting setting, OverrideStack overrides) {
        OverrideStack newValue = overrides.isEmpty() ? null : overrides;
        if (setting.isKeySetting()) {
            return new OverrideLayer(general, keyOverrides.with(setting, newValue));
        }
        Map<Setting, OverrideStack> updated = new HashMap<>(general);
        updated.compute(setting, (_, previous) -> newValue);
        return new OverrideLayer(updated, keyOverrides);
    }

    int size() {
        return general.size() + keyOverrides.size();
    }

    Stream<Setting> getSettings() {
        return Stream.concat(general.keySet().stream(), keyOverrides.streamKeys());
    }
}
