package dev.agentquota.spi;

import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitGrammar;
import dev.agentquota.limit.RateSetting;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Collectors;

/** Parses a configured cost, with the amounts and units of the limit grammar. */
public final class CostParser {
    private static final String EXPECTED_FORMAT =
            "A cost is an amount and its unit, such as '0.005 usd' or '0.005 usd, 100 tokens'";

    private CostParser() {}

    /**
     * Returns the amount for each unit of {@code text}.
     *
     * @throws IllegalArgumentException if {@code text} is not a list of amounts with distinct units
     */
    public static Map<String, Double> parseCost(String text) {
        RateSetting amounts;
        try {
            amounts = LimitGrammar.parseRunLimits(text);
        } catch (IllegalArgumentException e) {
            throw new IllegalArgumentException(EXPECTED_FORMAT);
        }
        Map<String, Double> cost =
                amounts.limits().stream().collect(Collectors.toUnmodifiableMap(Limit::getUnit, Limit::getAmount));
        // The grammar reads a bare number as requests, which would turn a price without its unit into no charge.
        boolean lacksUnit = cost.containsKey(Limit.REQUESTS)
                && !text.toLowerCase(Locale.ROOT).contains("request");
        if (lacksUnit || !amounts.exemptions().isEmpty()) {
            throw new IllegalArgumentException(EXPECTED_FORMAT);
        }
        return cost;
    }
}
