package dev.agentquota.internal.config;

import java.util.List;

/** The budget fractions at which alerts fire, in ascending order. */
public record AlertThresholds(List<Double> fractions) {
    static final AlertThresholds DEFAULT = new AlertThresholds(List.of(0.8, 1.0));

    double getLowest() {
        return fractions.isEmpty() ? Double.POSITIVE_INFINITY : fractions.get(0);
    }

    /**
     * Returns the thresholds up to {@code spentFraction}. A refusal also reaches 100% if every other threshold has been
     * reached.
     */
    public List<Double> findReached(double spentFraction, boolean isRefused) {
        boolean isExhausted =
                isRefused && fractions.stream().allMatch(fraction -> fraction == 1 || fraction <= spentFraction);
        return fractions.stream()
                .filter(fraction -> isExhausted || fraction <= spentFraction)
                .toList();
    }
}
