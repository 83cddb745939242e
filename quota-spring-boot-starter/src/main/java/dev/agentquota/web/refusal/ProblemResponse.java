package dev.agentquota.web.refusal;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Balance;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.web.rule.BadKeyException;
import dev.agentquota.web.rule.RateLimitHeaderWriter;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.json.JsonWriter;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.http.HttpHeaders;
import org.springframework.http.HttpStatus;
import org.springframework.http.MediaType;
import org.springframework.web.ErrorResponse;
import org.springframework.web.bind.annotation.ResponseStatus;

/** A refusal as an RFC 9457 response. It never includes the key, which may be confidential. */
public record ProblemResponse(int status, @Nullable Long retryAfterSeconds, Map<String, Object> members) {
    private static final String PROBLEM_TYPE_PREFIX = "https://iana.org/assignments/http-problem-types#";
    private static final int MAX_CAUSE_DEPTH = 16;

    /**
     * Returns the response for a refusal in the error's cause chain; null if there is none, or if a wrapping exception
     * has its own status.
     */
    public static @Nullable ProblemResponse of(Throwable error) {
        Throwable cause = error;
        for (int depth = 0; cause != null && depth < MAX_CAUSE_DEPTH; depth++, cause = cause.getCause()) {
            if (cause instanceof QuotaExceededException refusal) {
                return fromRefusal(refusal);
            }
            if (cause instanceof BadKeyException keyError) {
                HttpStatus status = keyError.getStatus();
                return new ProblemResponse(
                        status.value(),
                        null,
                        createStandardMembers("about:blank", status, requireNonNull(keyError.getMessage())));
            }
            if (cause instanceof ErrorResponse
                    || AnnotatedElementUtils.hasAnnotation(cause.getClass(), ResponseStatus.class)) {
                break;
            }
        }
        return null;
    }

    private static ProblemResponse fromRefusal(QuotaExceededException refusal) {
        HttpStatus status = switch (refusal.reason()) {
            case SHED, STORE_UNAVAILABLE, SHUTDOWN -> HttpStatus.SERVICE_UNAVAILABLE;
            default -> HttpStatus.TOO_MANY_REQUESTS;
        };
        String limit = refusal.limit();
        Map<String, Object> members = createStandardMembers(
                PROBLEM_TYPE_PREFIX + (status.is5xxServerError() ? "temporary-reduced-capacity" : "quota-exceeded"),
                status,
                "Quota '" + refusal.quota() + "' refused the call: " + refusal.reason()
                        + (limit.isEmpty() ? "" : " (" + limit + ")"));
        members.put("quota", refusal.quota());
        members.put("reason", refusal.reason().name());
        if (!limit.isEmpty()) {
            members.put("limit", limit);
            members.put("violated-policies", List.of(RateLimitHeaderWriter.formatPolicyName(refusal.quota(), limit)));
        }
        refusal.balance().ifPresent(balance -> members.put("balance", createBalanceMembers(balance)));
        return new ProblemResponse(
                status.value(),
                refusal.retryAfter().map(ProblemResponse::roundUpToSeconds).orElse(null),
                members);
    }

    /** Omits the amounts of a total budget, because one client must not see the combined spend of all keys. */
    private static Map<String, Object> createBalanceMembers(Balance balance) {
        Map<String, Object> members = new LinkedHashMap<>(Map.of("unit", balance.unit()));
        if (balance.key() != null) {
            members.put("limit", balance.limit());
            members.put("spent", balance.spent());
            members.put("held", balance.held());
            members.put("credit", balance.credit());
            members.put("remaining", balance.remaining());
        }
        members.put("resetsAt", balance.resetsAt().toString());
        return members;
    }

    private static long roundUpToSeconds(Duration wait) {
        return Math.max(1, wait.getSeconds() + (wait.getNano() > 0 ? 1 : 0));
    }

    private static Map<String, Object> createStandardMembers(String type, HttpStatus status, String detail) {
        Map<String, Object> members = new LinkedHashMap<>();
        members.put("type", type);
        members.put("title", status.getReasonPhrase());
        members.put("status", status.value());
        members.put("detail", detail);
        return members;
    }

    public void writeHeaders(BiConsumer<String, String> headerSetter) {
        headerSetter.accept(HttpHeaders.CONTENT_TYPE, MediaType.APPLICATION_PROBLEM_JSON_VALUE);
        if (retryAfterSeconds != null) {
            headerSetter.accept(HttpHeaders.RETRY_AFTER, retryAfterSeconds.toString());
        }
    }

    /**
     * Serializes without the application's message converters, so that neither they nor an Accept header can cause a
     * 500.
     */
    public byte[] serializeBody() {
        return JsonWriter.standard().writeToString(members).getBytes(StandardCharsets.UTF_8);
    }
}
