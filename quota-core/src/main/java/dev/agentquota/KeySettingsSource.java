package dev.agentquota;

import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Loads each key's settings from application data, such as customers' plans. A quota selects its source with {@code
 * key-settings}.
 *
 * <pre>{@code
 * KeySettingsSource plans = key -> Map.of("tier", "pro", "renews-on", "17");
 * }</pre>
 *
 * <p>It is called concurrently on the library's own threads, and may block. A result is cached, and refreshed on the
 * key's first use after one minute or after {@link Quotas#reload}.
 */
@FunctionalInterface
public interface KeySettingsSource {

    /**
     * Returns the key's settings in the format of a {@code keys} entry, or an empty map. Values are converted with
     * {@code toString()}, and null values are ignored. The result takes precedence over {@code keys}, but not over
     * runtime overrides.
     *
     * @throws Exception if the lookup fails. The previous result then stays in effect, as it does after an invalid
     *     result. Without a previous result, the key's calls are refused with {@code STORE_UNAVAILABLE}.
     */
    Map<String, ? extends @Nullable Object> settingsOf(String name) throws Exception;
}
