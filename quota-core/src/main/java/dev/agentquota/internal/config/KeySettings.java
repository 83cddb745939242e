package dev.agentquota.internal.config;

import dev.agentquota.internal.support.MessageText;
import dev.agentquota.limit.Limit;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The parsed result of a key settings source. Keys with equal results share one instance. */
public final class KeySettings {

    /** The policies compiled from these settings with a quota's current config. */
    private record PolicyCache(KeyPolicyCompiler compiler, Map<Object, KeyPolicy> policies) {}

    private final Map<String, SettingValue> fields = new HashMap<>();
    private volatile @Nullable PolicyCache policyCache;

    /** Throws {@link IllegalArgumentException} for a setting or value that is invalid in a {@code keys} entry. */
    public KeySettings(Map<String, String> rawSettings, SettingValueParser parser) {
        rawSettings.forEach((name, text) -> {
            try {
                Setting setting = Setting.of(Setting.KEYS, "", name.strip());
                if (fields.put(setting.field(), parser.parseValue(setting, text)) != null) {
                    throw new IllegalArgumentException("it is set twice");
                }
            } catch (IllegalArgumentException e) {
                throw new IllegalArgumentException(
                        MessageText.quote(name) + ": "
                                + MessageText.escapeControlCharacters(String.valueOf(e.getMessage())),
                        e);
            }
        });
    }

    Map<Setting, SettingValue> toLayer(String key) {
        Map<Setting, SettingValue> layer = new HashMap<>();
        fields.forEach((field, value) -> layer.put(new Setting(Setting.KEYS, key, field), value));
        return layer;
    }

    Stream<Limit> getBudgets() {
        return Stream.ofNullable(fields.get("rate")).flatMap(SettingValue::getBudgets);
    }

    /** Policies are cached here so that they are garbage collected with this instance. */
    Map<Object, KeyPolicy> getPolicyCache(KeyPolicyCompiler compiler) {
        PolicyCache cache = policyCache;
        if (cache == null || cache.compiler != compiler) {
            cache = new PolicyCache(compiler, new ConcurrentHashMap<>(2));
            policyCache = cache;
        }
        return cache.policies;
    }
}
