package dev.agentquota.web.rule;

import dev.agentquota.QuotaSnapshot.Use;
import dev.agentquota.limit.Limit;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HexFormat;
import java.util.List;
import java.util.function.BiConsumer;

/**
 * Writes the {@code RateLimit} and {@code RateLimit-Policy} headers as specified in
 * draft-ietf-httpapi-ratelimit-headers-12.
 */
public final class RateLimitHeaderWriter {
    private static final HexFormat HEX_FORMAT = HexFormat.of().withUpperCase();

    private RateLimitHeaderWriter() {}

    public static void writeHeaders(List<Use> utilizations, BiConsumer<String, String> headerSetter) {
        StringBuilder policies = new StringBuilder(64);
        StringBuilder limits = new StringBuilder(64);
        for (int i = 0; i < utilizations.size(); i++) {
            Use utilization = utilizations.get(i);
            if (!isReportable(utilization) || hasTighterDuplicate(utilizations, i)) {
                continue;
            }
            String separator = policies.isEmpty() ? "\"" : ", \"";
            String name = formatPolicyName(utilization.quota(), utilization.limit());
            appendQuota(policies.append(separator).append(name).append("\";q="), utilization);
            long remaining = floorToInteger(utilization.remaining());
            // Drafts up to 11 name this parameter r, and clients ignore unknown parameters, so both are written.
            limits.append(separator)
                    .append(name)
                    .append("\";a=")
                    .append(remaining)
                    .append(";r=")
                    .append(remaining);
        }
        if (!policies.isEmpty()) {
            headerSetter.accept("RateLimit-Policy", policies.toString());
            headerSetter.accept("RateLimit", limits.toString());
        }
    }

    /** The draft has no unit for tokens or money, and borrowed capacity is not guaranteed. */
    private static boolean isReportable(Use utilization) {
        return !utilization.loan()
                && (utilization.unit().equals(Limit.REQUESTS)
                        || utilization.unit().equals(Limit.SLOTS));
    }

    /**
     * Policy names must be unique in a header, so of an equal per-key and total limit only the one with less remaining
     * is written.
     */
    private static boolean hasTighterDuplicate(List<Use> utilizations, int index) {
        Use utilization = utilizations.get(index);
        for (int i = 0; i < utilizations.size(); i++) {
            Use other = utilizations.get(i);
            if (!other.loan()
                    && other.limit().equals(utilization.limit())
                    && other.quota().equals(utilization.quota())
                    && (i < index
                            ? other.remaining() <= utilization.remaining()
                            : other.remaining() < utilization.remaining())) {
                return true;
            }
        }
        return false;
    }

    private static void appendQuota(StringBuilder policy, Use utilization) {
        Duration period = utilization.period();
        if (period == null) {
            policy.append(floorToInteger(utilization.amount())).append(";qu=\"concurrent-requests\"");
            return;
        }
        // Both parameters must be integers: 0.5/s becomes q=1;w=2, and 10/100ms becomes q=100;w=1.
        double periodSeconds = period.getSeconds() + period.getNano() / 1e9;
        double windowSeconds = Math.ceil(
                utilization.amount() > 0 && utilization.amount() < 1
                        ? periodSeconds / utilization.amount()
                        : periodSeconds);
        policy.append(floorToInteger(utilization.amount() * windowSeconds / periodSeconds))
                .append(";w=")
                .append(floorToInteger(windowSeconds));
    }

    /** Rounds down to a structured-field integer, with a tolerance for floating-point error. */
    private static long floorToInteger(double value) {
        return (long) Math.min(value + 1e-9, 999_999_999_999_999d);
    }

    /**
     * Returns a name such as {@code api:60/min}, percent-encoding the bytes that a structured-field string cannot
     * contain.
     */
    public static String formatPolicyName(String quota, String limit) {
        StringBuilder name = new StringBuilder();
        for (byte b : (quota + ':' + limit).getBytes(StandardCharsets.UTF_8)) {
            if (b < ' ' || b > '~' || b == '"' || b == '\\' || b == '%') {
                name.append('%').append(HEX_FORMAT.toHexDigits(b));
            } else {
                name.append((char) b);
            }
        }
        return name.toString();
    }
}
