package dev.agentquota.ai;

import dev.agentquota.limit.LimitGrammar;
import dev.agentquota.llm.ModelAlternative;
import dev.agentquota.llm.internal.price.ModelNameMap;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.BeanFactory;

/**
 * Parses {@code agent-quota.ai.models.NAME.alternatives}. Error messages never include a value, which may be an API
 * key.
 */
final class AlternativePropertiesParser {
    private static final Set<String> FIELD_NAMES =
            Set.of("name", "model", "baseurl", "apikey", "credentials", "quotas", "afterwaiting", "whenspent");
    private static final Pattern PERCENT_PATTERN = Pattern.compile("(\\d*\\.?\\d+)\\s*%");

    private final BeanFactory beanFactory;

    AlternativePropertiesParser(BeanFactory beanFactory) {
        this.beanFactory = beanFactory;
    }

    ModelNameMap<List<ModelAlternative>> parseByModel(Map<String, List<ModelProperty>> propertiesByModel) {
        Map<String, List<ModelAlternative>> alternativesByModel = new HashMap<>();
        propertiesByModel.forEach((model, properties) -> alternativesByModel.put(model, parseList(properties)));
        return new ModelNameMap<>(alternativesByModel);
    }

    /**
     * As in Boot's list binding, the first property source that defines the list defines all of it. An environment
     * variable overrides a single field, such as an API key.
     */
    private List<ModelAlternative> parseList(List<ModelProperty> properties) {
        String source = properties.stream()
                .filter(property -> !property.isEnvironmentVariable())
                .findFirst()
                .orElse(properties.get(0))
                .source();
        Map<Integer, Map<String, List<ModelProperty>>> entries = new TreeMap<>();
        for (ModelProperty property : properties) {
            String[] path = property.field().split("\\.", 2);
            if (path.length == 1 ? !property.value().isEmpty() : !FIELD_NAMES.contains(path[1])) {
                throw property.createValidationError(
                        "Alternatives are a list. Its entries take the fields name, model, base-url, api-key, credentials,"
                                + " quotas, after-waiting and when-spent.");
            }
            if (path.length == 2
                    && (property.isEnvironmentVariable() || property.source().equals(source))) {
                entries.computeIfAbsent(Integer.valueOf(path[0]), _ -> new LinkedHashMap<>())
                        .computeIfAbsent(path[1], _ -> new ArrayList<>())
                        .add(property);
            }
        }
        return entries.values().stream().map(this::parseAlternative).toList();
    }

    private ModelAlternative parseAlternative(Map<String, List<ModelProperty>> fields) {
        List<ModelProperty> quotas = fields.get("quotas");
        Duration afterWaiting = parseField(fields, "afterwaiting", LimitGrammar::parseDuration);
        return new ModelAlternative(
                parseField(fields, "name", name -> ModelAlternative.named(name).name()),
                parseField(
                        fields,
                        "model",
                        model -> ModelAlternative.ofModel(model).model()),
                parseField(
                        fields,
                        "baseurl",
                        url -> createBlankAlternative().withBaseUrl(url).baseUrl()),
                parseField(fields, "apikey", AlternativePropertiesParser::parseApiKey),
                parseField(
                        fields,
                        "credentials",
                        beanName -> createCredentialsSupplier(beanName, fields.containsKey("apikey"))),
                quotas == null ? null : ModelProperties.parseQuotaNames(quotas),
                afterWaiting == null ? Duration.ZERO : afterWaiting,
                parseField(fields, "whenspent", AlternativePropertiesParser::parsePercentage));
    }

    /** Used to validate each value separately, so that an error names its property. */
    private static ModelAlternative createBlankAlternative() {
        return ModelAlternative.named("any");
    }

    private static <T> @Nullable T parseField(
            Map<String, List<ModelProperty>> fields, String name, Function<String, @Nullable T> parser) {
        List<ModelProperty> matchingProperties = fields.get(name);
        if (matchingProperties == null) {
            return null;
        }
        try {
            return parser.apply(matchingProperties.get(0).value());
        } catch (IllegalArgumentException e) {
            throw matchingProperties.get(0).createValidationError(e.getMessage() + ".");
        }
    }

    private static @Nullable String parseApiKey(String apiKey) {
        if (apiKey.contains("${")) {
            throw new IllegalArgumentException("api-key contains an unresolved placeholder");
        }
        return createBlankAlternative().withApiKey(apiKey).apiKey();
    }

    private static @Nullable Double parsePercentage(String text) {
        Matcher matcher = PERCENT_PATTERN.matcher(text);
        if (!matcher.matches()) {
            throw new IllegalArgumentException("when-spent must be a percentage, such as 80%");
        }
        return createBlankAlternative()
                .withWhenSpent(Double.parseDouble(matcher.group(1)) / 100)
                .whenSpent();
    }

    /** The bean is looked up on each use, because it may itself depend on the quotas. */
    private Supplier<String> createCredentialsSupplier(String beanName, boolean hasApiKey) {
        if (hasApiKey || !beanFactory.containsBean(beanName) || !beanFactory.isTypeMatch(beanName, Supplier.class)) {
            throw new IllegalArgumentException(
                    "Name a bean of type Supplier<String> in credentials, and do not also set api-key");
        }
        return () -> (String) beanFactory.getBean(beanName, Supplier.class).get();
    }
}
