package dev.agentquota.llm.internal.meter;

import dev.agentquota.llm.BillableItem;
import dev.agentquota.llm.internal.estimate.UsageEstimate;
import dev.agentquota.llm.internal.finalanswer.FinalRequest;
import dev.agentquota.llm.internal.finalanswer.ToolLoopRequest;
import dev.agentquota.llm.internal.wire.BillableUsage;
import dev.agentquota.llm.internal.wire.ModelProvider;
import dev.agentquota.spi.RunRemainder;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/** Decides for each route of one tool loop request whether it is final, and lowers its estimate to the capped output. */
final class FinalAnswerPlanner {
    private record PlanCosts(AttemptPlan plan, long assumedMaxOutput) implements ToolLoopRequest.CostModel {
        @Override
        public double getUncachedEstimate(RunRemainder remainder) {
            UsageEstimate estimate = plan.estimate();
            return getCost(
                    remainder,
                    withOutput(estimate.maxUsage(), estimate.expectedUsage().getTotalOutput()));
        }

        @Override
        public double getFinalCost(RunRemainder remainder, long outputTokens) {
            return getCost(
                    remainder,
                    withOutput(getFinalInput(), outputTokens * plan.request().quantity()));
        }

        @Override
        public boolean losesCacheWhenFinal() {
            return plan.request().provider() == ModelProvider.ANTHROPIC;
        }

        @Override
        public long getOutputCap() {
            return plan.request().outputCap();
        }

        @Override
        public long getAssumedMaxOutput() {
            return assumedMaxOutput;
        }

        private BillableUsage getFinalInput() {
            return losesCacheWhenFinal()
                    ? plan.estimate().maxUsage()
                    : plan.estimate().expectedUsage();
        }

        private double getCost(RunRemainder remainder, BillableUsage usage) {
            ModelCharge charge = ModelCharge.of(
                    usage,
                    plan.request().provider(),
                    plan.price(),
                    plan.request().tiers().withRegionOf(plan.request()));
            return switch (remainder.unit()) {
                case ModelUnits.USD -> charge.usd();
                case ModelUnits.TOKENS -> charge.getTotalTokens();
                case ModelUnits.INPUT_TOKENS -> charge.inputTokens();
                case ModelUnits.CACHED_INPUT_TOKENS -> charge.cachedInputTokens();
                case ModelUnits.OUTPUT_TOKENS -> charge.outputTokens();
                default -> 1;
            };
        }

        /** @param outputCap 0 if the request keeps its own cap */
        AttemptPlan toFinalPlan(long outputCap) {
            UsageEstimate estimate = plan.estimate();
            long maxOutput = outputCap == 0
                    ? estimate.maxUsage().getTotalOutput()
                    : outputCap * plan.request().quantity();
            UsageEstimate finalEstimate = new UsageEstimate(
                    withOutput(
                            getFinalInput(),
                            Math.min(maxOutput, estimate.expectedUsage().getTotalOutput())),
                    Math.min(maxOutput, estimate.reservedOutputTokens()),
                    withOutput(estimate.maxUsage(), maxOutput),
                    losesCacheWhenFinal() ? 0 : estimate.repeatedPrefixTokens(),
                    estimate.outputPredicted(),
                    estimate.reservesCap());
            return plan.withEstimate(plan.request(), finalEstimate, plan.price());
        }

        private static BillableUsage withOutput(BillableUsage usage, long outputTokens) {
            return usage.retainInput().plus(BillableItem.REQUEST, 1).plus(BillableItem.OUTPUT, outputTokens);
        }
    }

    private final ModelMeter meter;
    private final ToolLoopRequest request;
    private final Map<ModelRoute, FinalRequest> finalRequestsByRoute = new ConcurrentHashMap<>();

    FinalAnswerPlanner(ModelMeter meter, ToolLoopRequest request) {
        this.meter = meter;
        this.request = request;
    }

    /** Returns {@code plans} in the same order, each replaced by its final version where that applies. */
    CompletableFuture<List<AttemptPlan>> revisePlans(List<AttemptPlan> plans) {
        List<CompletableFuture<AttemptPlan>> revisedPlans = plans.stream()
                .map(plan -> meter.getQuotas()
                        .readRunRemainders(plan.toQuotaRequest())
                        .thenApply(remainders -> revisePlan(plan, remainders)))
                .toList();
        CompletableFuture<Void> allRevised = CompletableFuture.allOf(revisedPlans.toArray(CompletableFuture<?>[]::new));
        // After a round trip, the request must not be sent from the store's own thread.
        return allRevised.thenApplyAsync(
                _ -> revisedPlans.stream().map(CompletableFuture::join).toList(),
                allRevised.isDone()
                        ? Runnable::run
                        : meter.getQuotas().getTimeSource().executor());
    }

    private AttemptPlan revisePlan(AttemptPlan plan, List<RunRemainder> remainders) {
        PlanCosts costs = new PlanCosts(plan, meter.getSettings().assumedMaxOutputTokens());
        FinalRequest finalRequest = request.decideFinalRequest(remainders, costs);
        finalRequestsByRoute.compute(plan.route(), (_, _) -> finalRequest);
        return finalRequest == null ? plan : costs.toFinalPlan(finalRequest.getOutputCap());
    }

    /** Returns null if the request is not final on the route of {@code plan}. */
    @Nullable
    FinalRequest findFinalRequest(AttemptPlan plan) {
        return finalRequestsByRoute.get(plan.route());
    }
}
