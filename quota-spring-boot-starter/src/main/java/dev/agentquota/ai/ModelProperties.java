package dev.agentquota.ai;

import dev.agentquota.autoconfigure.RawProperty;
import dev.agentquota.llm.BillableItem;
import dev.agentquota.llm.ModelPrice;
import dev.agentquota.llm.internal.price.EndpointCosts;
import dev.agentquota.llm.internal.price.ModelNameMap;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.springframework.core.env.ConfigurableEnvironment;

/** The settings under {@code agent-quota.ai.prices}, {@code .models} and {@code .endpoints}. */
record ModelProperties(
        ModelNameMap<ModelPrice> prices,
        ModelNameMap<List<String>> quotas,
        ModelNameMap<String> pricedAs,
        EndpointCosts endpointCosts,
        Map<String, List<ModelProperty>> alternatives) {
    private static final Pattern AMOUNT_PATTERN =
            Pattern.compile("\\$?\\s*(\\d*\\.?\\d+(?:[eE]-?\\d{1,2})?)(?i:\\s*usd)?");
    private static final Pattern TOKEN_COUNT_PATTERN =
            Pattern.compile("(\\d{1,3}(?:[,_]?\\d{3}){0,2})\\s*(k?)", Pattern.CASE_INSENSITIVE);
    private static final Pattern MULTIPLIER_PATTERN = Pattern.compile("(\\d{0,6}\\.?\\d{1,6})\\s*[xX×]?");

    /** These replace the built-in prices together. Any other item can be set alone. */
    private static final Set<BillableItem> TEXT_ITEMS = Set.of(
            BillableItem.INPUT,
            BillableItem.OUTPUT,
            BillableItem.CACHED_INPUT,
            BillableItem.CACHE_WRITE,
            BillableItem.CACHE_WRITE_1H);

    private static final String LONG_CONTEXT = "longcontext";

    static ModelProperties readFrom(ConfigurableEnvironment environment) {
        Map<String, Map<String, ModelProperty>> priceFields = new TreeMap<>();
        Map<String, List<ModelProperty>> quotaLists = new HashMap<>();
        Map<String, String> pricedAs = new HashMap<>();
        Map<String, Double> endpointCosts = new HashMap<>();
        Map<String, List<ModelProperty>> alternatives = new HashMap<>();
        for (ModelProperty property : ModelProperty.readAll(environment)) {
            if (property.section().equals("prices")) {
                priceFields
                        .computeIfAbsent(property.model(), _ -> new HashMap<>())
                        .putIfAbsent(property.field(), property);
            } else if (property.section().equals("endpoints")) {
                endpointCosts.putIfAbsent(property.model(), parseAmount(property));
            } else if (property.section().equals("alternatives")
                    || property.field().equals("alternatives")) {
                alternatives
                        .computeIfAbsent(property.model(), _ -> new ArrayList<>())
                        .add(property);
            } else if (property.field().equals("quotas")) {
                quotaLists
                        .computeIfAbsent(property.model(), _ -> new ArrayList<>())
                        .add(property);
            } else if (property.value().isEmpty()) {
                throw property.createValidationError(
                        "priced-as must name the model whose price applies to '" + property.model() + "'.");
            } else {
                pricedAs.putIfAbsent(property.model(), property.value());
            }
        }
        Map<String, ModelPrice> prices = new HashMap<>();
        priceFields.forEach((model, fields) -> prices.put(model, parsePrice(model, fields)));
        Map<String, List<String>> quotas = new HashMap<>();
        quotaLists.forEach((model, properties) -> quotas.put(model, parseQuotaNames(properties)));
        return new ModelProperties(
                new ModelNameMap<>(prices),
                new ModelNameMap<>(quotas),
                new ModelNameMap<>(pricedAs),
                new EndpointCosts(endpointCosts),
                alternatives);
    }

    /** As in Boot's list binding, the first property source that defines the list defines all of it. */
    static List<String> parseQuotaNames(List<ModelProperty> properties) {
        return RawProperty.parseNames(properties.stream()
                .filter(property -> property.source().equals(properties.get(0).source()))
                .map(ModelProperty::value));
    }

    private static ModelPrice parsePrice(String model, Map<String, ModelProperty> fields) {
        ModelPrice price = parseItemPrices(model, fields, "");
        for (ModelProperty property : fields.values()) {
            if (property.field().startsWith("tiers")) {
                price = price.withTier(
                        property.name().replaceFirst("(?i).*[._]tiers[._]", ""), parseMultiplier(property));
            }
        }
        if (fields.keySet().stream().noneMatch(field -> field.startsWith(LONG_CONTEXT))) {
            return price;
        }
        ModelProperty thresholdProperty = getRequiredProperty(model, fields, LONG_CONTEXT, "above");
        Matcher matcher = TOKEN_COUNT_PATTERN.matcher(thresholdProperty.value());
        if (!matcher.matches()) {
            throw thresholdProperty.createValidationError(
                    "long-context.above must be a number of input tokens, such as 200000 or 200k.");
        }
        long threshold = Long.parseLong(matcher.group(1).replaceAll("\\D", ""))
                * (matcher.group(2).isEmpty() ? 1 : 1000);
        return price.above(threshold, parseItemPrices(model, fields, LONG_CONTEXT));
    }

    private static ModelPrice parseItemPrices(String model, Map<String, ModelProperty> fields, String fieldPrefix) {
        Map<BillableItem, Double> items = new HashMap<>();
        for (BillableItem item : BillableItem.values()) {
            ModelProperty property = fields.get(fieldPrefix + ModelProperty.normalizeName(item.getPropertyName()));
            if (property != null) {
                items.put(item, parseAmount(property));
            }
        }
        if (!Collections.disjoint(items.keySet(), TEXT_ITEMS)
                || fields.keySet().stream().anyMatch(field -> field.startsWith(LONG_CONTEXT))) {
            getRequiredProperty(model, fields, fieldPrefix, "input");
            getRequiredProperty(model, fields, fieldPrefix, "output");
        }
        return new ModelPrice(items, Map.of(), 0, null);
    }

    private static double parseMultiplier(ModelProperty property) {
        Matcher matcher = MULTIPLIER_PATTERN.matcher(property.value());
        if (!matcher.matches()) {
            throw property.createValidationError("A tier takes the multiplier of the standard price, such as 1.75.");
        }
        return Double.parseDouble(matcher.group(1));
    }

    private static ModelProperty getRequiredProperty(
            String model, Map<String, ModelProperty> fields, String fieldPrefix, String field) {
        ModelProperty property = fields.get(fieldPrefix + field);
        if (property == null) {
            throw fields.values()
                    .iterator()
                    .next()
                    .createValidationError(
                            fieldPrefix.isEmpty()
                                    ? "Model '%s' needs both an input and an output price. Set agent-quota.ai.prices[%s].%s, to 0 if it is free."
                                            .formatted(model, model, field)
                                    : "long-context requires above, input and output. Set agent-quota.ai.prices[%s].long-context.%s."
                                            .formatted(model, field));
        }
        return property;
    }

    private static double parseAmount(ModelProperty property) {
        Matcher matcher = AMOUNT_PATTERN.matcher(property.value());
        if (!matcher.matches()) {
            throw property.createValidationError("A price is a number of usd, 0 or more, such as 2.50.");
        }
        return Double.parseDouble(matcher.group(1));
    }
}
