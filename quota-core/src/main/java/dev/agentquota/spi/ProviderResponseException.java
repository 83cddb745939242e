package dev.agentquota.spi;

import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * Wraps a raw provider response for {@link dev.agentquota.Permit#fail}, for integrations that see the response before
 * the client converts it to an exception. It is never thrown, and its message omits the body.
 */
public final class ProviderResponseException extends RuntimeException {
    private static final long serialVersionUID = 1L;

    private static final Pattern BILLING_PATTERN = Pattern.compile(
            "insufficient_quota|credit_balance_exhausted|_spend_limit_(exceeded|reached)|_usage_limit_exceeded|billing_(error|hard_limit)"
                    + "|credit balance is too low|specified (workspace )?API usage limits");

    /** Alibaba uses OpenAI's billing error code for temporary throttling; only the linked site distinguishes it. */
    private static final Pattern ALIBABA_PATTERN = Pattern.compile("aliyun\\.com|alibabacloud\\.com");

    private static final Pattern LEADING_STATUS = Pattern.compile("[45]\\d\\d(?= )");

    /** The status that goes with each provider's error codes. */
    private static final List<Map.Entry<Pattern, Integer>> STATUSES_BY_CODE = List.of(
            Map.entry(Pattern.compile("overloaded_error"), 529),
            Map.entry(Pattern.compile("server_is_overloaded|UNAVAILABLE|serviceUnavailableException"), 503),
            Map.entry(
                    Pattern.compile("rate_limit_(error|exceeded)|slow_down|RESOURCE_EXHAUSTED|throttlingException"),
                    429),
            Map.entry(BILLING_PATTERN, 429),
            Map.entry(Pattern.compile("authentication_error|invalid_api_key|UNAUTHENTICATED"), 401),
            Map.entry(
                    Pattern.compile(
                            "invalid_|INVALID_ARGUMENT|context_length|content_(filter|policy)|validationException"),
                    400));

    private final int status;
    private final transient Function<String, @Nullable String> headers;
    private final String body;

    /**
     * Wraps a response.
     *
     * @param status 200 for an error event within a stream
     * @param headers returns the first value of a header, given its lowercase name
     */
    public ProviderResponseException(int status, Function<String, @Nullable String> headers, String body) {
        super("The provider answered " + status, null, false, false);
        this.status = status;
        this.headers = headers;
        this.body = body;
    }

    /** Returns the status of an error that followed status 200, from its {@code text}. An unknown error counts as 500. */
    public static int inferStatus(String text) {
        Matcher leadingStatus = LEADING_STATUS.matcher(text);
        return leadingStatus.lookingAt()
                ? Integer.parseInt(leadingStatus.group())
                : STATUSES_BY_CODE.stream()
                        .filter(entry -> entry.getKey().matcher(text).find())
                        .mapToInt(Map.Entry::getValue)
                        .findFirst()
                        .orElse(500);
    }

    /** Returns whether an error's {@code text} says that the account has no money left. */
    public static boolean isBillingError(String text) {
        return BILLING_PATTERN.matcher(text).find()
                && !ALIBABA_PATTERN.matcher(text).find();
    }

    public int getStatus() {
        return status;
    }

    public @Nullable String getHeader(String name) {
        return headers.apply(name);
    }

    /** Returns a prefix of the response body. */
    public String getBody() {
        return body;
    }
}
