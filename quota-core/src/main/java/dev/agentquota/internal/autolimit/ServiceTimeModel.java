package dev.agentquota.internal.autolimit;

/**
 * Predicts the part of a latency that is proportional to a call's two costs, such as its input and output tokens.
 *
 * <p>It is a least-squares fit with exponential forgetting, on the differences between consecutive calls. Those calls
 * met about the same queue, so the queue delay cancels out and cannot drift into the prediction. Not thread-safe.
 */
final class ServiceTimeModel {
    private static final double FORGETTING_FACTOR = 0.99;
    private static final int MIN_SAMPLE_COUNT = 8;

    /** Keeps the fit defined if a cost is constant or the two are proportional. */
    private static final double RIDGE_FACTOR = 1.001;

    private int sampleCount;
    private double previousFirstCost;
    private double previousSecondCost;
    private double previousLatency;

    // Sums of products of the differences.
    private double firstSquared;
    private double secondSquared;
    private double firstBySecond;
    private double firstByLatency;
    private double secondByLatency;

    boolean isTrained() {
        return sampleCount >= MIN_SAMPLE_COUNT;
    }

    /** Adds a call to the fit, and returns the part of its latency that its costs do not explain. */
    long recordLatency(long latencyMicros, double firstCost, double secondCost) {
        if (sampleCount > 0) {
            double first = firstCost - previousFirstCost;
            double second = secondCost - previousSecondCost;
            double latency = (double) latencyMicros - previousLatency;
            firstSquared = FORGETTING_FACTOR * firstSquared + first * first;
            secondSquared = FORGETTING_FACTOR * secondSquared + second * second;
            firstBySecond = FORGETTING_FACTOR * firstBySecond + first * second;
            firstByLatency = FORGETTING_FACTOR * firstByLatency + first * latency;
            secondByLatency = FORGETTING_FACTOR * secondByLatency + second * latency;
        }
        sampleCount = Math.min(MIN_SAMPLE_COUNT, sampleCount + 1);
        previousFirstCost = firstCost;
        previousSecondCost = secondCost;
        previousLatency = (double) latencyMicros;
        return Math.max(0, latencyMicros - predictMicros(firstCost, secondCost));
    }

    long predictMicros(double firstCost, double secondCost) {
        if (!isTrained()) {
            return 0;
        }
        double firstVariance = RIDGE_FACTOR * firstSquared + 1e-9;
        double secondVariance = RIDGE_FACTOR * secondSquared + 1e-9;
        double determinant = firstVariance * secondVariance - firstBySecond * firstBySecond;
        double firstSlope = (firstByLatency * secondVariance - secondByLatency * firstBySecond) / determinant;
        double secondSlope = (secondByLatency * firstVariance - firstByLatency * firstBySecond) / determinant;
        return Math.round(Math.max(0, firstSlope) * firstCost + Math.max(0, secondSlope) * secondCost);
    }
}
