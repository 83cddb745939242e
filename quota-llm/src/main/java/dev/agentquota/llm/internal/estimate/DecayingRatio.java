package dev.agentquota.llm.internal.estimate;

/** The ratio of two exponentially decaying sums. */
final class DecayingRatio {
    private static final double DECAY_FACTOR = 0.95;

    private double numeratorSum;
    private double denominatorSum;
    private volatile double value;

    /**
     * @param initialWeight the denominator that {@code initialValue} counts as
     */
    DecayingRatio(double initialValue, double initialWeight) {
        numeratorSum = initialValue * initialWeight;
        denominatorSum = initialWeight;
        value = initialValue;
    }

    double getValue() {
        return value;
    }

    synchronized void addSample(double numerator, double denominator) {
        numeratorSum = numeratorSum * DECAY_FACTOR + numerator;
        denominatorSum = denominatorSum * DECAY_FACTOR + denominator;
        value = numeratorSum / denominatorSum;
    }
}
