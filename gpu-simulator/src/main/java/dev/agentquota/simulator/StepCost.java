package dev.agentquota.simulator;

/**
 * The duration of one batch step, in microseconds, as a linear function of the batch.
 *
 * @param perPrefillToken for each prompt token that the step computes
 * @param perContextToken for each context token of the sequences that decode
 * @param perAttentionPair for each prefill token times the context that it attends to
 */
public record StepCost(
        double fixed, double perPrefillToken, double perContextToken, double perSequence, double perAttentionPair) {

    /** Llama-3.1-8B on an H100. Derived from the coefficients of the BLIS simulator; the last one is not validated. */
    public static final StepCost H100 = new StepCost(6_800, 20, 0.076, 4.4, 0.0012);

    public static final int COEFFICIENT_COUNT = 5;

    /** Returns a copy in which the coefficient at {@code index}, in the order of the components, is multiplied. */
    public StepCost scaleCoefficient(int index, double factor) {
        double[] values = {fixed, perPrefillToken, perContextToken, perSequence, perAttentionPair};
        values[index] *= factor;
        return new StepCost(values[0], values[1], values[2], values[3], values[4]);
    }

    long computeMicros(long prefillTokens, long contextTokens, int sequenceCount, long attentionPairs) {
        return Math.round(fixed
                + perPrefillToken * (double) prefillTokens
                + perContextToken * (double) contextTokens
                + perSequence * sequenceCount
                + perAttentionPair * (double) attentionPairs);
    }
}
