package dev.agentquota.autoconfigure;

import dev.agentquota.aop.model.QuotaSetupException;
import dev.agentquota.support.Internal;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.origin.Origin;
import org.springframework.boot.origin.OriginLookup;
import org.springframework.boot.origin.TextResourceOrigin;
import org.springframework.core.env.CompositePropertySource;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.EnumerablePropertySource;
import org.springframework.core.env.PropertySource;

/**
 * A property under {@code agent-quota} with its name exactly as written. Boot's binder would merge {@code Team_A} with
 * {@code team-a} and drop the colon of {@code org:42}.
 *
 * @param relativeName the name after the prefix and its separator
 * @param variable whether it is an environment variable, whose name segments are joined by underscores
 */
@Internal
public record RawProperty(PropertySource<?> source, String name, String relativeName, boolean variable) {
    /** A .properties file's byte order mark becomes part of its first name. */
    private static final Pattern DOTTED_NAME = Pattern.compile("(?is)(?:\\xEF\\xBB\\xBF)?agent[-_]?quota\\.(.+)");

    private static final Pattern VARIABLE_NAME = Pattern.compile("(?is)agent_?quota_(.+)");
    private static final Pattern MISSPELLED_PREFIX = Pattern.compile(
            "(?is)(?:spring\\.agent-quota|agent\\.quotas?|agent-quotas)\\.((?:quotas[.\\[]|rules\\[).+)");
    private static final Pattern YAML_SCALAR = Pattern.compile("true|false|-?\\d+(\\.\\d+(E-?\\d+)?)?");
    private static final Pattern LIST_SEPARATOR = Pattern.compile("[,;]");
    /** Unlike {@link String#strip}, this includes the no-break spaces of text that was pasted from a page. */
    private static final Pattern OUTER_SPACES = Pattern.compile("^[\\h\\v]++|(?<![\\h\\v])[\\h\\v]++$");

    private static final Pattern NON_ALPHANUMERIC = Pattern.compile("[^\\p{L}\\p{N}]");

    /**
     * Returns all properties under {@code agent-quota}, in descending order of source precedence.
     *
     * @throws QuotaSetupException for a quota or rule under a misspelled prefix
     */
    public static List<RawProperty> of(ConfigurableEnvironment environment) {
        List<RawProperty> properties = new ArrayList<>();
        environment.getPropertySources().forEach(source -> collectProperties(source, properties));
        return properties;
    }

    private static void collectProperties(PropertySource<?> source, List<RawProperty> properties) {
        if (source instanceof CompositePropertySource composite) {
            composite.getPropertySources().forEach(nestedSource -> collectProperties(nestedSource, properties));
        } else if (source instanceof EnumerablePropertySource<?> enumerable) {
            for (String name : enumerable.getPropertyNames()) {
                Matcher dotted = DOTTED_NAME.matcher(name);
                Matcher variable = VARIABLE_NAME.matcher(name);
                Matcher misplaced = MISSPELLED_PREFIX.matcher(name);
                if (dotted.matches()) {
                    properties.add(new RawProperty(source, name, dotted.group(1), false));
                } else if (variable.matches()) {
                    properties.add(new RawProperty(source, name, variable.group(1), true));
                } else if (misplaced.matches()) {
                    throw new RawProperty(source, name, misplaced.group(1), false)
                            .createException("there is no such property. Write agent-quota." + misplaced.group(1));
                }
            }
            EmptyYamlMaps.reloadDocument(enumerable)
                    .ifPresent(reloaded -> collectEmptyTiers(reloaded, source, properties));
        }
    }

    private static void collectEmptyTiers(
            PropertySource<?> reloaded, PropertySource<?> loaded, List<RawProperty> properties) {
        List<RawProperty> reloadedProperties = new ArrayList<>();
        collectProperties(reloaded, reloadedProperties);
        reloadedProperties.stream()
                .filter(property -> !loaded.containsProperty(property.name)
                        && property.getRawValue().isEmpty())
                .filter(property -> SettingAddress.parse(property.relativeName)
                        .filter(SettingAddress::isEmptyTier)
                        .isPresent())
                .forEach(properties::add);
    }

    /** Normalizes {@code word} for relaxed matching: keeps only letters and digits, in lower case. */
    public static String normalizeName(String word) {
        return NON_ALPHANUMERIC.matcher(word).replaceAll("").toLowerCase(Locale.ROOT);
    }

    /** Returns the distinct names in {@code values}, each of which may list several. */
    public static List<String> parseNames(Stream<String> values) {
        return values.flatMap(LIST_SEPARATOR::splitAsStream)
                .map(name -> OUTER_SPACES.matcher(name).replaceAll(""))
                .filter(name -> !name.isEmpty())
                .distinct()
                .toList();
    }

    /** Returns the value with its placeholders unresolved. */
    public String getRawValue() {
        Object value = source.getProperty(name);
        if (value instanceof Double number && Double.isFinite(number)) {
            return BigDecimal.valueOf(number).toPlainString();
        }
        if (value instanceof Collection<?> items) {
            return items.stream().map(String::valueOf).collect(Collectors.joining(", "));
        }
        return value == null || (value instanceof Map<?, ?> map && map.isEmpty()) ? "" : value.toString();
    }

    /**
     * Runs {@code action}, which parses or validates this property. Suppresses its {@link QuotaSetupException} if this
     * is a variable that a placeholder references, because the application chose that name.
     */
    void runLenientIfReferenced(ConfigurableEnvironment environment, Runnable action) {
        try {
            action.run();
        } catch (QuotaSetupException e) {
            if (!isReferencedByPlaceholder(environment)) {
                throw e;
            }
        }
    }

    private boolean isReferencedByPlaceholder(ConfigurableEnvironment environment) {
        Pattern placeholder = Pattern.compile(Pattern.quote("${" + name) + "[:}]");
        return variable
                && environment.getPropertySources().stream()
                        .flatMap(RawProperty::streamValues)
                        .anyMatch(value -> placeholder.matcher(value).find());
    }

    private static Stream<String> streamValues(PropertySource<?> source) {
        return source instanceof EnumerablePropertySource<?> enumerable
                ? Stream.of(enumerable.getPropertyNames()).map(name -> String.valueOf(source.getProperty(name)))
                : Stream.empty();
    }

    /**
     * Rejects a {@code mapKey} that YAML has coerced, such as an unquoted 007 to 7 or no to false. Only the source file
     * shows the original spelling.
     */
    void checkNotCoerced(String mapKey) {
        if (YAML_SCALAR.matcher(mapKey).matches()
                && name.contains("[" + mapKey + "]")
                && OriginLookup.getOrigin(source, name) instanceof TextResourceOrigin origin
                && origin.getResource() != null) {
            Pattern literalKeyPattern = Pattern.compile(
                    "\\[" + Pattern.quote(mapKey) + "]|(?<![\\w.:+-])" + Pattern.quote(mapKey) + "\\s*:");
            try {
                if (!literalKeyPattern
                        .matcher(origin.getResource().getContentAsString(StandardCharsets.UTF_8))
                        .find()) {
                    throw createException("YAML has read a name as " + mapKey + ", which is not how it is written. "
                            + "Put the name in quotes"
                            + (mapKey.equals("0")
                                    ? ". If this is a list, write each entry as 'NAME:' with no dash"
                                    : ""));
                }
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }
    }

    public QuotaSetupException createException(@Nullable String problem) {
        Origin origin = variable ? null : OriginLookup.getOrigin(source, name);
        return new QuotaSetupException(name + (origin == null ? "" : " (" + origin + ")"), problem);
    }
}
