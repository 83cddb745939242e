package dev.agentquota.internal.snapshot;

import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.internal.call.ContextFrame;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.Planner;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.spi.RunRemainder;
import dev.agentquota.store.DerivedUnits;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import java.util.stream.Stream;

/** Reads the usage of the limits that apply to a request of the current caller. */
public record RequestUsageReader(Planner planner, UsageReader usageReader, DerivedUnits units) {
    private static final int READ_TIMEOUT_SECONDS = 2;

    public CompletableFuture<Double> getSpentFraction(QuotaRequest request) {
        return readAfterLookups(request, usageReader::readSpentFraction, 0.0);
    }

    public CompletableFuture<List<RunRemainder>> readRunRemainders(QuotaRequest request) {
        return readAfterLookups(request, plan -> usageReader.readRunRemainders(plan, units), List.of());
    }

    public List<QuotaSnapshot.Use> remaining(QuotaRequest request) {
        return usageReader.getRemaining(planner.planCall(request, ContextFrame.getCurrent()));
    }

    public boolean exceedsCapacity(QuotaRequest request) {
        return planner.planCall(request, ContextFrame.getCurrent()).exceedsCapacity();
    }

    public boolean isKeyPaused(QuotaRequest request) {
        return Stream.of(planner.planCall(request, ContextFrame.getCurrent()).quotaPlans)
                .anyMatch(QuotaPlan::isKeyPaused);
    }

    private <T> CompletableFuture<T> readAfterLookups(
            QuotaRequest request, Function<CallPlan, CompletableFuture<T>> reader, T defaultValue) {
        CallPlan plan = planner.planCall(request, ContextFrame.getCurrent());
        CompletableFuture<Void> lookups = plan.getPendingLookups();
        return (lookups == null
                        ? reader.apply(plan)
                        : lookups.thenCompose(_ -> reader.apply(planner.replanAfterLookups(plan))))
                .exceptionally(_ -> defaultValue)
                .completeOnTimeout(defaultValue, READ_TIMEOUT_SECONDS, TimeUnit.SECONDS);
    }
}
