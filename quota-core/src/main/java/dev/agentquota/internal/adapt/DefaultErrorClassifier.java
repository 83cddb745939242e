package dev.agentquota.internal.adapt;

import dev.agentquota.ProviderError;
import dev.agentquota.spi.ProviderResponseException;
import java.time.Duration;
import java.time.Instant;
import java.time.format.DateTimeFormatter;
import java.time.format.DateTimeParseException;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Classifies the exceptions of common HTTP clients and model SDKs, without a dependency on them. */
final class DefaultErrorClassifier implements ProviderError.Classifier {

    /** OpenAI's message for a single request above the per-minute token limit. Backoff cannot help that request. */
    private static final String TOO_LARGE_MESSAGE = "Request too large";

    private static final String NUMBER_REGEX = "\\d{1,18}(?:\\.\\d{1,9})?";

    /** Matches {@code try again in 1m2.5s}, {@code retry after 7 seconds} and {@code "retryDelay": "45.8s"}. */
    private static final Pattern RETRY_DELAY_PATTERN = Pattern.compile(
            "(?:try again in|retry after|retry in|retryDelay)\\W{1,6}(?=\\d)"
                    + "(?:(?<h>N) ?h(?:ours?)?)?(?:(?<m>N) ?m(?:inutes?)?(?!s))?(?:(?<s>N) ?s)?(?:(?<ms>N) ?ms)?"
                            .replace("N", NUMBER_REGEX),
            Pattern.CASE_INSENSITIVE);

    @Override
    public Optional<ProviderError> classify(Throwable error) {
        return ProviderErrorResponse.of(error).flatMap(DefaultErrorClassifier::classifyResponse);
    }

    private static Optional<ProviderError> classifyResponse(ProviderErrorResponse response) {
        String body = response.body();
        int status = response.status() == 200 ? ProviderResponseException.inferStatus(body) : response.status();
        if ((status != 429 && status != 503 && status != 529) || body.contains(TOO_LARGE_MESSAGE)) {
            return Optional.empty();
        }
        boolean billing = status == 429 && ProviderResponseException.isBillingError(body);
        Optional<Duration> retryAfter = parseDuration(response.getHeader("retry-after-ms"), 1)
                .or(() -> parseDuration(response.getHeader("retry-after"), 1000))
                .or(() -> parseRetryAfterDate(response))
                .or(() -> findRetryDelay(body));
        return Optional.of(new ProviderError(status, retryAfter.orElse(null), billing));
    }

    private static Optional<Duration> parseDuration(@Nullable String amount, long millisPerUnit) {
        return amount == null || !amount.matches(NUMBER_REGEX)
                ? Optional.empty()
                : Optional.of(Duration.ofNanos(Math.round(Double.parseDouble(amount) * millisPerUnit * 1e6)));
    }

    /** Measures from the response's Date header, so that clock skew has no effect. */
    private static Optional<Duration> parseRetryAfterDate(ProviderErrorResponse response) {
        return parseHttpDate(response.getHeader("retry-after"))
                .map(retryAt -> Duration.between(
                        parseHttpDate(response.getHeader("date")).orElseGet(Instant::now), retryAt))
                .filter(duration -> !duration.isNegative());
    }

    private static Optional<Instant> parseHttpDate(String header) {
        try {
            return Optional.of(DateTimeFormatter.RFC_1123_DATE_TIME.parse(header, Instant::from));
        } catch (DateTimeParseException e) {
            return Optional.empty();
        }
    }

    private static Optional<Duration> findRetryDelay(String body) {
        Matcher matcher = RETRY_DELAY_PATTERN.matcher(body);
        if (!matcher.find()) {
            return Optional.empty();
        }
        return Stream.of(
                        parseDuration(matcher.group("h"), 3_600_000),
                        parseDuration(matcher.group("m"), 60_000),
                        parseDuration(matcher.group("s"), 1000),
                        parseDuration(matcher.group("ms"), 1))
                .flatMap(Optional::stream)
                .reduce(Duration::plus);
    }
}
