package dev.agentquota.llm.internal.price;

import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The fixed cost in usd of each request to an endpoint, by the end of its path. {@code *} matches within one segment. */
public final class EndpointCosts {
    public static final EndpointCosts NONE = new EndpointCosts(Map.of());

    private record EndpointCost(Pattern pathPattern, PriceList price) {}

    /** Longest path first. */
    private final List<EndpointCost> costs;

    public EndpointCosts(Map<String, Double> usdByPath) {
        costs = usdByPath.entrySet().stream()
                .sorted(Comparator.comparingInt(entry -> -entry.getKey().length()))
                .map(entry -> new EndpointCost(compilePath(entry.getKey()), PriceList.ofFixedCost(entry.getValue())))
                .toList();
    }

    private static Pattern compilePath(String path) {
        String suffix = path.strip().replaceFirst("/+$", "");
        if (!suffix.matches("[^\\s?#]+") || suffix.contains("//")) {
            throw new IllegalArgumentException(
                    "Invalid endpoint '" + path + "': use a path with no host or query, such as /v1/batches");
        }
        String anchored = suffix.startsWith("/") || suffix.startsWith(":") ? suffix : "/" + suffix;
        return Pattern.compile(
                Stream.of(anchored.split("\\*+", -1)).map(Pattern::quote).collect(Collectors.joining("[^/]*"))
                        + "/?(?:\\?|$)",
                Pattern.CASE_INSENSITIVE);
    }

    /** Returns the price of a request to {@code url}, or null if its endpoint has no fixed cost. */
    public @Nullable PriceList findPrice(String url) {
        for (EndpointCost cost : costs) {
            if (cost.pathPattern.matcher(url).find()) {
                return cost.price;
            }
        }
        return null;
    }
}
