package dev.agentquota.web.rule;

import static java.util.Objects.requireNonNull;

import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.autoconfigure.QuotaProperties.Rule;
import dev.agentquota.limit.LimitGrammar;
import dev.agentquota.spi.QuotaIntegration;
import java.time.Duration;
import java.util.Set;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.context.properties.source.InvalidConfigurationPropertyValueException;
import org.springframework.web.util.pattern.PathPattern;
import org.springframework.web.util.pattern.PathPatternParser;

/**
 * A validated entry of {@code agent-quota.rules} that has a path.
 *
 * @param isInShadowMode whether the quota is in shadow mode now
 * @param request the request for the rule's quota, without a key or a caller
 */
public record PathRule(
        String property,
        String quota,
        PathPattern path,
        @Nullable RequestKeyExtractor keyExtractor,
        @Nullable String tierHeader,
        @Nullable Duration maxWait,
        BooleanSupplier isInShadowMode,
        QuotaRequest request) {

    private static final Pattern PATH_VARIABLE = Pattern.compile("\\{.*}");
    private static final Pattern INVALID_PATH_SYNTAX = Pattern.compile("[,;]\\s*/|\\s/|://|\\?.*=");

    static PathRule parse(int index, Rule rule, PathPatternParser parser, Quotas quotas) {
        String property = "agent-quota.rules[" + index + "]";

        if (rule.quota() == null || rule.quota().isBlank()) {
            throw createPropertyException(property + ".quota", rule.quota(), "name the quota that the rule applies");
        }
        String quota = rule.quota().strip();
        Duration maxWait = parseProperty(property + ".max-wait", rule.maxWait(), LimitGrammar::parseDuration);
        QuotaRequest request = QuotaRequest.of(quota).defaultMaxWait(Duration.ZERO);
        return new PathRule(
                property,
                quota,
                requireNonNull(
                        parseProperty(property + ".path", rule.path(), text -> parsePathPattern(text.strip(), parser))),
                parseProperty(property + ".key", rule.key(), RequestKeyExtractor::parse),
                parseProperty(
                        property + ".tier",
                        rule.tier(),
                        text -> RequestKeyExtractor.Header.parse(text, "header:NAME")
                                .name()),
                maxWait,
                () -> QuotaIntegration.of(quotas).isInShadowMode(quota),
                maxWait == null ? request : request.maxWait(maxWait));
    }

    /** Rejects a pattern that would parse but never match. */
    private static PathPattern parsePathPattern(String text, PathPatternParser parser) {
        if (text.isEmpty()
                || INVALID_PATH_SYNTAX
                        .matcher(PATH_VARIABLE.matcher(text).replaceAll("x"))
                        .find()) {
            throw new IllegalArgumentException(
                    "write one pattern, such as /api/**, with no method, host or query. Use one rule for each pattern");
        }
        return parser.parse(parser.initFullPathPattern(text));
    }

    /** Returns the request's key. It is null if the rule has none, or if it is invalid on a quota in shadow mode. */
    @Nullable
    String extractKey(HttpRequestInfo requestInfo) {
        try {
            return keyExtractor == null ? null : keyExtractor.extractKey(requestInfo);
        } catch (BadKeyException e) {
            if (isInShadowMode.getAsBoolean()) {
                return null;
            }
            throw e;
        }
    }

    /** Fails unless the quota exists and requires no key or cost that this rule does not supply. */
    void checkQuota(Quotas quotas) {
        try {
            QuotaIntegration.of(quotas).expectCalls(quota, Set.of(), keyExtractor != null);
        } catch (QuotaConfigurationException e) {
            throw createPropertyException(
                    property + ".quota",
                    quota,
                    e.problem() + " (a path rule charges only requests, and takes its key from 'key: ip', 'user' or"
                            + " 'header:NAME')");
        }
    }

    private static <T> @Nullable T parseProperty(String property, @Nullable String text, Function<String, T> parser) {
        try {
            return text == null ? null : parser.apply(text);
        } catch (IllegalArgumentException e) {
            throw createPropertyException(property, text, String.valueOf(e.getMessage()));
        }
    }

    public static RuntimeException createPropertyException(String property, @Nullable Object value, String reason) {
        return new InvalidConfigurationPropertyValueException(property, value, reason);
    }
}
