package dev.agentquota.llm.internal.meter;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.agentquota.llm.internal.wire.HeaderLookup;
import dev.agentquota.llm.internal.wire.ModelEndpoint;
import java.nio.ByteBuffer;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.regex.Pattern;

/** Reads and hashes the API key of a request. */
final class ApiKeys {
    /** Azure and Google access tokens rotate every hour, so they do not identify an account. */
    private static final Pattern ACCESS_TOKEN_PATTERN = Pattern.compile("(?i:bearer) (?:eyJ|ya29\\.)|AWS4-");

    private static final ThreadLocal<MessageDigest> SHA_256 = ThreadLocal.withInitial(() -> {
        try {
            return MessageDigest.getInstance("SHA-256");
        } catch (NoSuchAlgorithmException e) {
            throw new AssertionError("Every JDK must provide SHA-256", e);
        }
    });

    private ApiKeys() {}

    /** Returns the key without its scheme, so that it is the same in every header. Empty for none or an access token. */
    static String findKey(HeaderLookup headers) {
        for (String header : ModelEndpoint.API_KEY_HEADERS) {
            String apiKey = headers.getFirst(header);
            if (apiKey != null && !ACCESS_TOKEN_PATTERN.matcher(apiKey).lookingAt()) {
                return apiKey.substring(apiKey.indexOf(' ') + 1);
            }
        }
        return "";
    }

    /** Returns a short hash from which {@code apiKey} cannot be recovered. */
    static long computeAccountHash(String host, String apiKey) {
        MessageDigest digest = SHA_256.get();
        digest.update(host.getBytes(UTF_8));
        return ByteBuffer.wrap(digest.digest(apiKey.getBytes(UTF_8))).getLong();
    }
}
