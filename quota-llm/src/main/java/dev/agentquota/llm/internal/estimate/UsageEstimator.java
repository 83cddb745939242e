package dev.agentquota.llm.internal.estimate;

import static java.util.Objects.requireNonNullElse;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.agentquota.Caller;
import dev.agentquota.llm.BillableItem;
import dev.agentquota.llm.internal.estimate.RecentPromptCache.CachedPrefix;
import dev.agentquota.llm.internal.wire.BillableUsage;
import dev.agentquota.llm.internal.wire.ModelOperation;
import dev.agentquota.llm.internal.wire.ModelRequest;
import org.jspecify.annotations.Nullable;

/**
 * Estimates the usage of requests from settled ones. It learns the tokens per byte of each model's prompts, the average
 * output of each caller on each model, and each model's cache hit ratio for a repeated prompt prefix. Thread-safe.
 */
public final class UsageEstimator {
    private static final int INITIAL_OUTPUT_TOKENS = 256;
    private static final double MIN_TOKENS_PER_BYTE = 0.1;
    private static final BillableUsage ONE_REQUEST = BillableUsage.NONE.plus(BillableItem.REQUEST, 1);

    private static final class ModelStatistics {
        final DecayingRatio tokensPerByte = new DecayingRatio(0.25, 1000);
        final DecayingRatio cacheHitRatio = new DecayingRatio(0, 1);
    }

    /** The most output that a request holds or reserves, whatever its cap. No model produces more in one response. */
    private static final long MAX_OUTPUT_TOKENS = 200_000;

    /** It has every field that a quota's key can come from, so that one key's traffic never changes another's estimate. */
    private record CallerModelKey(
            @Nullable String tenant,
            @Nullable String user,
            @Nullable String agent,
            @Nullable String model) {}

    private final Cache<String, ModelStatistics> statisticsByModel =
            Caffeine.newBuilder().maximumSize(1000).executor(Runnable::run).build();
    private final Cache<CallerModelKey, DecayingRatio> outputAverages =
            Caffeine.newBuilder().maximumSize(10_000).executor(Runnable::run).build();
    private final RecentPromptCache recentPrompts = new RecentPromptCache();

    /**
     * Estimates the usage of {@code request}.
     *
     * @param expectedOutputTokens the output tokens of one response, or null to use the learned average
     * @param assumedMaxOutputTokens the maximum output tokens of a request with no output cap
     */
    public UsageEstimate estimateUsage(
            ModelRequest request,
            Caller caller,
            @Nullable Integer expectedOutputTokens,
            int assumedMaxOutputTokens,
            long nowMicros) {
        ModelOperation operation = request.operation();
        if (operation != ModelOperation.CHAT && operation != ModelOperation.EMBEDDING) {
            BillableUsage usage =
                    ONE_REQUEST.plus(operation.getPrimaryItem(), operation.isMedia() ? request.quantity() : 0);
            return new UsageEstimate(usage, 0, usage, 0, false, false);
        }
        ModelStatistics statistics = getStatistics(request);
        CachedPrefix knownPrefix =
                recentPrompts.findLongestPrefix(request.prompt().prefixes());
        long newBytes = request.prompt().byteCount()
                - (knownPrefix == null ? 0 : knownPrefix.prefix().byteCount());
        long inputTokens = Math.max(
                1,
                (knownPrefix == null ? 0 : knownPrefix.tokenCount())
                        + (long) Math.ceil(newBytes * statistics.tokensPerByte.getValue()));
        long repeatedPrefixTokens = knownPrefix != null && knownPrefix.mayBeCached(nowMicros)
                ? Math.min(inputTokens, knownPrefix.tokenCount())
                : 0;
        long cachedTokens = (long) (repeatedPrefixTokens * statistics.cacheHitRatio.getValue());

        long choiceCount = request.embedding() ? 0 : request.quantity();
        long outputCap = request.outputCap() > 0 ? request.outputCap() : Long.MAX_VALUE;
        long likelyOutputTokens = Math.min(
                outputCap,
                expectedOutputTokens != null
                        ? expectedOutputTokens
                        : (long) Math.ceil(getOutputAverage(caller, request).getValue()));
        long maxOutputTokens =
                request.outputCap() > 0 ? outputCap : Math.max(likelyOutputTokens, assumedMaxOutputTokens);
        boolean reservesCap = request.outputCap() > 0
                && expectedOutputTokens == null
                && request.provider().reservesOutputCap();
        return new UsageEstimate(
                createUsage(request, inputTokens - cachedTokens, cachedTokens, likelyOutputTokens * choiceCount),
                Math.min(MAX_OUTPUT_TOKENS, (reservesCap ? outputCap : likelyOutputTokens) * choiceCount),
                createUsage(request, inputTokens, 0, maxOutputTokens * choiceCount),
                repeatedPrefixTokens,
                expectedOutputTokens == null && choiceCount > 0,
                reservesCap);
    }

    private static BillableUsage createUsage(
            ModelRequest request, long uncachedTokens, long cachedTokens, long outputTokens) {
        return ONE_REQUEST
                .plus(request.prompt().writesCache() ? BillableItem.CACHE_WRITE : BillableItem.INPUT, uncachedTokens)
                .plus(BillableItem.CACHED_INPUT, cachedTokens)
                .plus(BillableItem.OUTPUT, Math.min(MAX_OUTPUT_TOKENS, outputTokens));
    }

    /**
     * Updates the input statistics. {@code actualUsage} must be the provider's report for exactly the input that was
     * sent.
     */
    public void learnInput(ModelRequest request, UsageEstimate estimate, BillableUsage actualUsage, long nowMicros) {
        ModelStatistics statistics = getStatistics(request);
        if (request.prompt().textOnly() && request.prompt().byteCount() > 0) {
            // A token is at least one byte, so any excess is overhead that the provider adds to every prompt.
            double inputBytes = (double) request.prompt().byteCount();
            statistics.tokensPerByte.addSample(
                    Math.max(inputBytes * MIN_TOKENS_PER_BYTE, Math.min(inputBytes, (double)
                            actualUsage.getTotalInput())),
                    inputBytes);
        }
        if (estimate.repeatedPrefixTokens() > 0) {
            statistics.cacheHitRatio.addSample(
                    (double) Math.min(actualUsage.getCachedInput(), estimate.repeatedPrefixTokens()),
                    (double) estimate.repeatedPrefixTokens());
        }
        recentPrompts.recordPrompt(request.prompt().prefixes(), actualUsage.getTotalInput(), nowMicros);
    }

    public void learnOutput(ModelRequest request, Caller caller, BillableUsage actualUsage) {
        getOutputAverage(caller, request).addSample((double) actualUsage.getTotalOutput(), (double) request.quantity());
    }

    private ModelStatistics getStatistics(ModelRequest request) {
        return statisticsByModel.get(requireNonNullElse(request.model(), ""), _ -> new ModelStatistics());
    }

    private DecayingRatio getOutputAverage(Caller caller, ModelRequest request) {
        return outputAverages.get(
                new CallerModelKey(caller.tenant(), caller.user(), caller.agent(), request.model()),
                _ -> new DecayingRatio(INITIAL_OUTPUT_TOKENS, 1));
    }
}
