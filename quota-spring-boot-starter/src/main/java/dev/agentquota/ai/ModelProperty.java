package dev.agentquota.ai;

import static java.util.Objects.requireNonNullElse;

import dev.agentquota.llm.BillableItem;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.springframework.boot.context.properties.source.InvalidConfigurationPropertyValueException;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.EnumerablePropertySource;
import org.springframework.core.env.PropertySource;

/**
 * One property under {@code agent-quota.ai.prices}, {@code .models} or {@code .endpoints}. These are read directly from the
 * property sources, because the binder would split {@code gpt-4.1} and merge names that differ in case.
 *
 * @param section the path segment after {@code ai}, or {@code alternatives} for a field of an alternative
 * @param model the model, or the path of an endpoint
 * @param field the field name as lower-case letters and digits, such as {@code cachedinput}, without a list index; for
 *     an alternative, it is prefixed with the alternative's index and a dot
 * @param source the name of the property source
 */
record ModelProperty(String name, String section, String model, String field, String value, String source) {
    private static final Pattern AI_PROPERTY_PATTERN = Pattern.compile("(?i)agent[-_]?quota[._]ai[._](.+)");
    private static final String INDEX_REGEX = "(?:\\[\\d+]|[._]\\d+_?)?";
    private static final Pattern BINDER_PROPERTY_PATTERN = compileRelaxedPattern("(?:embedding-)?quotas" + INDEX_REGEX
            + "|(?:expected|assumed-max)-output-tokens|learn-limits|final-answer|unmetered-beans" + INDEX_REGEX);
    private static final String MODEL_REGEX = "(?:\\.?\\[(?<quoted>.+?)]|[._](?<plain>.+?))[._]";
    private static final List<String> ITEM_NAMES =
            Stream.of(BillableItem.values()).map(BillableItem::getPropertyName).toList();
    private static final String ITEM_REGEX = String.join("|", ITEM_NAMES);
    private static final Pattern MODALITY_FIELD = Pattern.compile("(audio|image|video)(input|output)");
    private static final Map<String, Pattern> SECTION_PATTERNS = Map.of(
            "prices",
            compileRelaxedPattern("prices" + MODEL_REGEX + "(?<field>long-context[._](?:above|" + ITEM_REGEX
                    + ")|tiers[._](?:\\w|\\x2D)+|" + ITEM_REGEX + ")"),
            "endpoints",
            compileRelaxedPattern("endpoints" + MODEL_REGEX + "(?<field>cost)"),
            "models",
            compileRelaxedPattern("models" + MODEL_REGEX + "(?<field>quotas|priced-as|alternatives)" + INDEX_REGEX));

    private static final Pattern ALTERNATIVE_PATTERN = compileRelaxedPattern(
            "models" + MODEL_REGEX + "alternatives(?:\\[|[._])(?<index>\\d{1,4})]?[._]+(?<field>.+?)" + INDEX_REGEX);

    /** Compiles {@code pattern} to match case-insensitively, with a dash, an underscore or nothing between words. */
    private static Pattern compileRelaxedPattern(String pattern) {
        return Pattern.compile(pattern.replace("-", "[-_]?"), Pattern.CASE_INSENSITIVE);
    }

    /**
     * Returns all model properties in order of precedence. It visits every property under {@code agent-quota.ai}, so it
     * also rejects unknown ones.
     */
    static List<ModelProperty> readAll(ConfigurableEnvironment environment) {
        List<ModelProperty> properties = new ArrayList<>();
        for (PropertySource<?> source : environment.getPropertySources()) {
            if (!(source instanceof EnumerablePropertySource<?> enumerableSource)) {
                continue;
            }
            for (String name : enumerableSource.getPropertyNames()) {
                Matcher matcher = AI_PROPERTY_PATTERN.matcher(name);
                if (matcher.matches()
                        && !BINDER_PROPERTY_PATTERN.matcher(matcher.group(1)).matches()) {
                    String value = environment.resolvePlaceholders(Objects.toString(source.getProperty(name), ""));
                    parseProperty(name, matcher.group(1), value.strip(), source.getName())
                            .ifPresent(properties::add);
                }
            }
        }
        return properties.stream()
                .map(property -> property.withExactModel(properties))
                .toList();
    }

    private static Optional<ModelProperty> parseProperty(String name, String path, String value, String source) {
        Matcher alternativeMatcher = ALTERNATIVE_PATTERN.matcher(path);
        if (alternativeMatcher.matches()) {
            return Optional.of(new ModelProperty(
                    name,
                    "alternatives",
                    extractModel(alternativeMatcher),
                    Integer.parseInt(alternativeMatcher.group("index")) + "."
                            + normalizeName(alternativeMatcher.group("field")),
                    value,
                    source));
        }
        for (Map.Entry<String, Pattern> section : SECTION_PATTERNS.entrySet()) {
            Matcher matcher = section.getValue().matcher(path);
            if (matcher.matches()) {

                return Optional.of(new ModelProperty(
                        name,
                        section.getKey(),
                        extractModel(matcher),
                        normalizeName(matcher.group("field")),
                        value,
                        source));
            }
        }
        if (SECTION_PATTERNS.containsKey(normalizeName(path)) && value.isEmpty()) {
            return Optional.empty();
        }
        throw new InvalidConfigurationPropertyValueException(
                name,
                maskSensitiveValue(name, value),
                "There is no such property. agent-quota.ai takes quotas, embedding-quotas, learn-limits, final-answer, unmetered-beans,"
                        + " expected-output-tokens and assumed-max-output-tokens; under models.MODEL: quotas, alternatives and"
                        + " priced-as; under endpoints.PATH: cost; and under prices.MODEL: "
                        + String.join(", ", ITEM_NAMES) + ", tiers.TIER and long-context.");
    }

    private static String extractModel(Matcher matcher) {
        return requireNonNullElse(matcher.group("quoted"), matcher.group("plain"));
    }

    /** Masks every value under an alternative, because a misspelled property may also contain an API key. */
    private static String maskSensitiveValue(String name, String value) {
        return normalizeName(name).contains("alternative") ? "******" : value;
    }

    boolean isEnvironmentVariable() {
        return !name.contains(".");
    }

    private ModelProperty withExactModel(List<ModelProperty> properties) {
        if (!isEnvironmentVariable()) {
            return this;
        }
        List<String> models = findModels(properties, model);
        Matcher modalityField = MODALITY_FIELD.matcher(field);
        if (models.isEmpty() && modalityField.matches()) {
            // In GPT_AUDIO_INPUT, the modality is the end of the model's name.
            return new ModelProperty(
                            name, section, model + modalityField.group(1), modalityField.group(2), value, source)
                    .withExactModel(properties);
        }
        if (models.size() != 1) {
            throw createValidationError(
                    "An environment variable cannot express a model's exact name, so it must match one model that is"
                            + " named elsewhere, but it matches " + models
                            + ". Use a file or SPRING_APPLICATION_JSON.");
        }
        return new ModelProperty(name, section, models.get(0), field, value, source);
    }

    private static List<String> findModels(List<ModelProperty> properties, String relaxedName) {
        return properties.stream()
                .filter(other -> !other.isEnvironmentVariable()
                        && normalizeName(other.model).equals(normalizeName(relaxedName)))
                .map(ModelProperty::model)
                .distinct()
                .toList();
    }

    static String normalizeName(String name) {
        return name.toLowerCase(Locale.ROOT).replaceAll("[^a-z0-9]", "");
    }

    RuntimeException createValidationError(String reason) {
        return new InvalidConfigurationPropertyValueException(name, maskSensitiveValue(name, value), reason);
    }

    @Override
    public String toString() {
        return name;
    }
}
