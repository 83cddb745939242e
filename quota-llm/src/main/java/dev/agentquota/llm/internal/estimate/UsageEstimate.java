package dev.agentquota.llm.internal.estimate;

import dev.agentquota.llm.BillableItem;
import dev.agentquota.llm.internal.wire.BillableUsage;

/**
 * The estimated usage of a request.
 *
 * @param expectedUsage the most likely usage
 * @param reservedOutputTokens the output tokens that rate limits reserve at admission, as the provider does
 * @param maxUsage the usage with no cache hits and the longest possible response
 * @param repeatedPrefixTokens the number of leading input tokens that a recent request also contained
 * @param outputPredicted whether the expected output was learned, as opposed to configured
 * @param reservesCap whether {@code reservedOutputTokens} is the request's cap, as opposed to the expected output
 */
public record UsageEstimate(
        BillableUsage expectedUsage,
        long reservedOutputTokens,
        BillableUsage maxUsage,
        long repeatedPrefixTokens,
        boolean outputPredicted,
        boolean reservesCap) {

    /** Returns this estimate with one output token in place of a predicted number. The maximum is unchanged. */
    public UsageEstimate withoutPrediction() {
        return outputPredicted
                ? new UsageEstimate(
                        expectedUsage.retainInput().plus(BillableItem.OUTPUT, 1).plus(BillableItem.REQUEST, 1),
                        reservesCap ? reservedOutputTokens : 1,
                        maxUsage,
                        repeatedPrefixTokens,
                        false,
                        reservesCap)
                : this;
    }
}
