package dev.agentquota.llm.internal.price;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import dev.agentquota.llm.BillableItem;
import dev.agentquota.llm.ModelPrice;
import dev.agentquota.llm.internal.wire.ModelProvider;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The generated table {@code prices.tsv} and the hand-written {@code supplement.tsv}, whose headers describe their formats. Both
 * are loaded on first use.
 */
final class BuiltInPrices {
    static final BuiltInPrices INSTANCE = new BuiltInPrices();

    private record ModelEntry(Pattern namePattern, List<PriceRule> rules) {}

    /** @param isVendor whether the provider makes its models, so that its prices also apply at unknown hosts */
    private record ProviderEntry(String id, boolean isVendor, Pattern urlPattern, List<ModelEntry> models) {}

    private record SupplementRow(String providerId, Pattern namePattern, String entries) {}

    /** The rows that apply to one model at one host, in order of precedence. */
    record ModelRows(List<PriceRule> rules, List<String> supplements) {
        boolean dependsOnTime() {
            return rules.stream().anyMatch(rule -> !rule.validity().isEmpty());
        }

        PriceList createPriceList(@Nullable ModelPrice configured, long nowMicros) {
            PriceListBuilder builder = new PriceListBuilder();
            rules.stream()
                    .filter(rule -> rule.isActiveAt(nowMicros))
                    .forEach(rule -> builder.setPrice(rule.tier(), rule.entries()));
            supplements.forEach(builder::addDefaults);
            return builder.build(configured);
        }
    }

    private final List<ProviderEntry> providers = new ArrayList<>();
    private final List<SupplementRow> supplementRows = new ArrayList<>();
    private final Map<Boolean, List<PriceList>> maxPriceCandidates = new ConcurrentHashMap<>();
    private String date = "";

    private BuiltInPrices() {
        readRows("prices.tsv", this::parseRow);
        readRows("supplement.tsv", columns -> {
            if (columns[0].equals("host")) {
                parseRow(columns);
            } else {
                supplementRows.add(new SupplementRow(columns[0], Pattern.compile(columns[1]), columns[2]));
            }
        });
    }

    private static void readRows(String resource, Consumer<String[]> rowConsumer) {
        try (InputStream table = requireNonNull(BuiltInPrices.class.getResourceAsStream(resource), resource)) {
            new String(table.readAllBytes(), UTF_8)
                    .lines()
                    .filter(line -> !line.startsWith("#"))
                    .forEach(line -> rowConsumer.accept(line.split("\t", -1)));
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private void parseRow(String[] columns) {
        switch (columns[0]) {
            case "date" -> date = columns[1];
            case "vendor", "host" ->
                providers.add(new ProviderEntry(
                        columns[1], columns[0].equals("vendor"), Pattern.compile(columns[2]), new ArrayList<>()));
            default -> {
                List<ModelEntry> models = providers.getLast().models;
                if (!columns[0].equals("+")) {
                    models.add(new ModelEntry(Pattern.compile(columns[0]), new ArrayList<>()));
                }
                models.getLast().rules.add(new PriceRule(columns[1], columns[2], columns[3]));
            }
        }
    }

    String getDate() {
        return date;
    }

    /** Returns the rows of the host at {@code url}, or if it has none for {@code model}, those of the model's vendor. */
    ModelRows findRows(String url, ModelProvider format, String model) {
        List<String> names = ModelNameMap.getNameVariants(model.toLowerCase(Locale.ROOT));
        String httpsUrl = url.replaceFirst("^http:", "https:");
        List<ProviderEntry> hosts = providers.stream()
                .filter(provider -> provider.urlPattern.matcher(httpsUrl).lookingAt())
                .toList();
        List<PriceRule> rules = findRules(hosts, names)
                .or(() -> findRules(
                        providers.stream().filter(ProviderEntry::isVendor).toList(), names))
                .orElse(List.of());
        List<SupplementRow> matchingRows = supplementRows.stream()
                .filter(row -> names.stream()
                        .anyMatch(name -> row.namePattern.matcher(name).lookingAt()))
                .toList();
        List<String> providerIds = Stream.concat(hosts.stream().map(ProviderEntry::id), getProviderIds(format).stream())
                .toList();
        return new ModelRows(
                rules,
                providerIds.stream()
                        .flatMap(id -> matchingRows.stream().filter(row -> row.providerId.equals(id)))
                        .map(SupplementRow::entries)
                        .toList());
    }

    private static List<String> getProviderIds(ModelProvider format) {
        return switch (format) {
            case OPENAI -> List.of("openai");
            case ANTHROPIC -> List.of("anthropic");
            case GEMINI -> List.of("google");
            case BEDROCK -> List.of("aws");
            case OLLAMA -> List.of();
            case UNKNOWN -> List.of("openai", "google");
        };
    }

    private static Optional<List<PriceRule>> findRules(List<ProviderEntry> candidates, List<String> names) {
        return names.stream()
                .flatMap(name -> candidates.stream()
                        .flatMap(provider -> provider.models.stream())
                        .filter(entry -> entry.namePattern.matcher(name).lookingAt()))
                .map(ModelEntry::rules)
                .findFirst();
    }

    boolean hasPriceAtAnyHost(String model) {
        return findRules(providers, ModelNameMap.getNameVariants(model.toLowerCase(Locale.ROOT)))
                .isPresent();
    }

    /** Returns the vendors' chat or embedding prices that are the highest for some usage (the Pareto frontier). */
    List<PriceList> getMaxPriceCandidates(boolean embedding) {
        return maxPriceCandidates.computeIfAbsent(embedding, this::findMaxPriceCandidates);
    }

    private List<PriceList> findMaxPriceCandidates(boolean embedding) {
        List<PriceList> frontier = new ArrayList<>();
        providers.stream()
                .filter(ProviderEntry::isVendor)
                .flatMap(provider -> provider.models.stream())
                .filter(model -> model.namePattern.pattern().contains("embed") == embedding)
                .map(model -> new PriceList(
                        PriceListBuilder.parsePrice(model.rules.getFirst().entries()), Map.of(), false))
                .sorted(Comparator.comparingDouble(price -> -price.getUnitPrice(BillableItem.OUTPUT)))
                .forEachOrdered(price -> {
                    if (frontier.stream().noneMatch(candidate -> isNeverCheaper(candidate, price))) {
                        frontier.add(price);
                    }
                });
        return frontier;
    }

    private static boolean isNeverCheaper(PriceList candidate, PriceList price) {
        PriceList highest = new PriceList(requireNonNullElse(price.price.longContext(), price.price), Map.of(), false);
        return Stream.of(BillableItem.INPUT, BillableItem.CACHED_INPUT, BillableItem.CACHE_WRITE, BillableItem.OUTPUT)
                .allMatch(item -> candidate.getUnitPrice(item) >= highest.getUnitPrice(item));
    }
}
