package dev.agentquota.llm.internal.meter;

import static java.util.Objects.requireNonNull;

import dev.agentquota.llm.internal.wire.HeaderLookup;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** What an adapter knows about the client that it meters. Thread-safe. */
public final class ClientProfile {
    private static final int MAX_HOST_COUNT = 1000;

    /** Returns the client's own key, or the empty string if a lower layer adds it. Null if the client has no such setting. */
    private final @Nullable Supplier<String> configuredKey;

    private final boolean isProviderSdk;

    /** For a client with no key of its own, the hash of the first key that was sent to each host. */
    private final Map<String, Long> firstKeyHashes = new ConcurrentHashMap<>();

    private ClientProfile(@Nullable Supplier<String> configuredKey, boolean isProviderSdk) {
        this.configuredKey = configuredKey;
        this.isProviderSdk = isProviderSdk;
    }

    /** Creates the profile of a general HTTP client with these default headers. */
    public static ClientProfile ofHttpClient(HeaderLookup defaultHeaders) {
        String key = ApiKeys.findKey(defaultHeaders);
        return new ClientProfile(key.isEmpty() ? null : () -> key, false);
    }

    /** Creates the profile of an SDK. {@code defaultHeaders} is read only after an account error, and is null if the key is unknown. */
    public static ClientProfile ofSdk(@Nullable HeaderLookup defaultHeaders) {
        return new ClientProfile(defaultHeaders == null ? null : () -> ApiKeys.findKey(defaultHeaders), true);
    }

    public boolean isProviderSdk() {
        return isProviderSdk;
    }

    /** Returns a lazy test of whether a request has the application's key, as opposed to one given for that request. */
    public BooleanSupplier createKeyTest(String host, HeaderLookup headers) {
        String key = ApiKeys.findKey(headers);
        if (key.isEmpty() || configuredKey != null) {
            return () ->
                    key.isEmpty() || key.equals(requireNonNull(configuredKey).get());
        }
        long keyHash = ApiKeys.computeAccountHash(host, key);
        Long firstHash = firstKeyHashes.size() < MAX_HOST_COUNT
                ? firstKeyHashes.computeIfAbsent(host, _ -> keyHash)
                : firstKeyHashes.get(host);
        return () -> firstHash != null && firstHash == keyHash;
    }
}
