package dev.agentquota.ai.tool;

import static java.util.Objects.requireNonNullElse;

import dev.agentquota.autoconfigure.RawProperty;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import dev.agentquota.llm.internal.tool.ToolRule;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.Supplier;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.springframework.core.env.ConfigurableEnvironment;

/**
 * The properties under {@code agent-quota.tools}. They are read raw, because Boot's binder would drop the {@code *} of a
 * pattern and merge {@code web_search} with {@code websearch}.
 */
final class ToolProperties {
    private static final Pattern SECTION = Pattern.compile("(?is)tools(?:[._\\[].*)?");
    private static final Pattern SETTING = Pattern.compile("(?is)tools(?:\\.?\\[(?<quoted>.*?)]|[._](?<plain>.+?))[._]"
            + "(?:(?<list>quotas)(?:\\[\\d+]|[._]\\d+_?)?|(?<field>cost|max[-_]?repeats))");

    /** @param field the setting's name in lower case, without separators */
    private record ToolProperty(RawProperty property, String pattern, String field, String value) {}

    private final Map<String, ToolRule> rulesByPattern = new LinkedHashMap<>();

    /** For each pattern and field, the property that takes precedence. */
    private final Map<List<String>, RawProperty> effectiveProperties = new LinkedHashMap<>();

    ToolProperties(ConfigurableEnvironment environment) {
        List<ToolProperty> properties = new ArrayList<>();
        for (RawProperty property : RawProperty.of(environment)) {
            Matcher setting = SETTING.matcher(property.relativeName());
            if (setting.matches()) {
                properties.add(new ToolProperty(
                        property,
                        requireNonNullElse(setting.group("quoted"), setting.group("plain")),
                        RawProperty.normalizeName(requireNonNullElse(setting.group("list"), setting.group("field"))),
                        environment.resolvePlaceholders(property.getRawValue()).strip()));
            } else if (SECTION.matcher(property.relativeName()).matches()
                    && !property.variable()
                    && !property.getRawValue().isBlank()) {
                throw property.createException(
                        "there is no such property. Under agent-quota.tools.NAME the settings are quotas, cost and "
                                + "max-repeats, each with one value");
            }
        }
        properties.forEach(property -> addProperty(resolvePattern(property, properties), property));
    }

    /** An environment variable cannot spell a name exactly, so it takes the spelling that a file uses, if any. */
    private static String resolvePattern(ToolProperty property, List<ToolProperty> properties) {
        if (!property.property.variable()) {
            return property.pattern;
        }
        return properties.stream()
                .filter(other -> !other.property.variable()
                        && !other.pattern.endsWith("*")
                        && RawProperty.normalizeName(other.pattern).equals(RawProperty.normalizeName(property.pattern)))
                .map(ToolProperty::pattern)
                .findFirst()
                .orElse(property.pattern.toLowerCase(Locale.ROOT));
    }

    private void addProperty(String pattern, ToolProperty property) {
        RawProperty effective = effectiveProperties.putIfAbsent(List.of(pattern, property.field), property.property);
        // As in Boot's own lists, the first source that has an element supplies the whole list.
        if (effective == null
                || (property.field.equals("quotas") && effective.source().equals(property.property.source()))) {
            rulesByPattern.put(
                    pattern,
                    reportFailure(
                            property.property,
                            () -> applySetting(rulesByPattern.computeIfAbsent(pattern, ToolRule::of), property)));
        }
    }

    private static ToolRule applySetting(ToolRule rule, ToolProperty property) {
        return switch (property.field) {
            case "quotas" ->
                rule.withQuotas(
                        RawProperty.parseNames(Stream.concat(rule.quotas().stream(), Stream.of(property.value))));
            case "cost" -> rule.withCost(property.value);
            default -> rule.withMaxRepeats(parseMaxRepeats(property.value));
        };
    }

    private static int parseMaxRepeats(String value) {
        if (value.equalsIgnoreCase("unlimited")) {
            return ToolRule.UNLIMITED_REPEATS;
        }
        if (!value.matches("0*[1-9]\\d{0,8}")) {
            throw new IllegalArgumentException("Give a whole number from 1, or 'unlimited'");
        }
        return Integer.parseInt(value);
    }

    private static <T> T reportFailure(RawProperty property, Supplier<T> step) {
        try {
            return step.get();
        } catch (IllegalArgumentException e) {
            throw property.createException(
                    "cannot apply the value '" + property.getRawValue() + "'. " + e.getMessage());
        }
    }

    List<ToolRule> getRules() {
        return List.copyOf(rulesByPattern.values());
    }

    /** Validates the rules against the quotas, which must all be defined. */
    void checkRules(ToolLimiter limiter) {
        for (String field : List.of("quotas", "cost")) {
            for (ToolRule rule : rulesByPattern.values()) {
                RawProperty property = effectiveProperties.get(List.of(rule.pattern(), field));
                if (property != null) {
                    reportFailure(property, () -> {
                        if (field.equals("quotas")) {
                            limiter.checkQuotas(rule);
                        } else {
                            limiter.checkCost(rule);
                        }
                        return rule;
                    });
                }
            }
        }
    }
}
