package dev.agentquota;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.agentquota.internal.call.InternalFieldAccess;
import dev.agentquota.internal.call.QuotaKeys;
import dev.agentquota.internal.call.Run;
import dev.agentquota.internal.support.MessageText;
import java.net.URLDecoder;
import java.net.URLEncoder;
import java.time.DateTimeException;
import java.time.Duration;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * Converts a {@link Caller} to and from message headers. Other releases read these headers, so a name's meaning must
 * not change.
 */
final class CallerHeaders {

    private static final String PREFIX = "agent-quota-";

    /** A character is at most three UTF-8 bytes, and each byte at most three URL-encoded characters. */
    private static final int MAX_ENCODED_LENGTH = 9 * QuotaKeys.MAX_LENGTH;

    private final Map<String, String> values = new LinkedHashMap<>();

    private CallerHeaders() {}

    static Map<String, String> serialize(Caller caller) {
        CallerHeaders headers = new CallerHeaders();
        headers.putHeader("agent", caller.agent());
        headers.putHeader("tenant", caller.tenant());
        headers.putHeader("user", caller.user());
        headers.putHeader("tier", caller.tier());
        headers.putHeader("priority", caller.priority());
        headers.putHeader("max-wait", caller.maxWait());
        Run run = InternalFieldAccess.getRun(caller);
        if (run != null) {
            run.markExported();
            headers.putHeader("run", run.getId());
            headers.putHeader("run-tenant", run.getTenant());
            headers.putHeader("run-begun", run.hasStarted() ? "true" : null);
        }
        return Collections.unmodifiableMap(headers.values);
    }

    private void putHeader(String name, @Nullable Object value) {
        if (value != null) {
            values.put(PREFIX + name, URLEncoder.encode(value.toString(), UTF_8));
        }
    }

    static Caller deserialize(Map<String, ? extends @Nullable Object> message) {
        CallerHeaders headers = new CallerHeaders();
        message.forEach((name, value) -> {
            // HttpURLConnection stores the status line under a null name.
            if (name != null && name.regionMatches(true, 0, PREFIX, 0, PREFIX.length())) {
                headers.values.put(name.substring(PREFIX.length()).toLowerCase(Locale.ROOT), toText(value));
            }
        });
        Caller caller = Caller.none()
                .withAgent(headers.getHeader("agent"))
                .withTenant(headers.getHeader("tenant"))
                .withUser(headers.getHeader("user"))
                .withTier(headers.getHeader("tier"))
                .withPriority(headers.getHeader("priority", text -> Priority.valueOf(text.toUpperCase(Locale.ROOT))))
                .withMaxWait(headers.getHeader("max-wait", Duration::parse));
        String id = headers.getHeader("run");
        if (id == null) {
            return caller;
        }
        Run run = Run.createNamed(id).bindToTenant(headers.getHeader("run-tenant"));
        if (headers.getHeader("run-begun") != null) {
            run.markStarted();
        }
        return caller.replaceRun(run);
    }

    private static String toText(@Nullable Object value) {
        if (value instanceof List<?> list) {
            return list.isEmpty() ? "" : toText(list.get(0));
        }
        return value instanceof byte[] bytes
                ? new String(bytes, 0, Math.min(bytes.length, MAX_ENCODED_LENGTH + 1), UTF_8)
                : Objects.toString(value, "");
    }

    private @Nullable String getHeader(String name) {
        return getHeader(name, text -> text);
    }

    private <T> @Nullable T getHeader(String name, Function<String, T> parser) {
        String encoded = values.getOrDefault(name, "");
        try {
            String text = QuotaKeys.normalizeKey(
                    encoded.length() > MAX_ENCODED_LENGTH ? encoded : URLDecoder.decode(encoded.strip(), UTF_8));
            return text == null ? null : parser.apply(text);
        } catch (IllegalArgumentException | DateTimeException e) {
            // The cause is omitted because its message contains the unescaped header value.
            throw new IllegalArgumentException(
                    "The header " + PREFIX + name + " is not in the format of Caller.toHeaders(), or has more than "
                            + QuotaKeys.MAX_LENGTH + " characters: " + MessageText.quote(encoded));
        }
    }
}
