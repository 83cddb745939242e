package dev.agentquota.llm.internal.tool;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Scope;
import dev.agentquota.llm.internal.finalanswer.FinalAnswerState;
import dev.agentquota.llm.tool.ToolCallSkippedException;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.spi.Settlement;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Runs the calls of one tool: the repeat check, the check that a final answer stays affordable, admission, the tool,
 * and settlement. Thread-safe.
 *
 * <p>A call that is not run ends in {@link QuotaExceededException} or {@link ToolCallSkippedException}.
 */
public final class LimitedTool {
    private static final CompletableFuture<?> COMPLETED = CompletableFuture.completedFuture(true);

    private final String name;
    private final QuotaIntegration quotas;
    private final @Nullable QuotaRequest request;
    private final Set<String> quotaNames;
    private final Settlement[] refund;
    private final int maxRepeats;
    private final RepeatHistories repeatHistories;

    LimitedTool(
            String name,
            QuotaIntegration quotas,
            @Nullable QuotaRequest request,
            Set<String> quotaNames,
            Map<String, Double> cost,
            int maxRepeats,
            RepeatHistories repeatHistories) {
        this.name = name;
        this.quotas = quotas;
        this.request = request;
        this.quotaNames = quotaNames;
        this.maxRepeats = maxRepeats;
        this.repeatHistories = repeatHistories;
        refund = cost.entrySet().stream()
                .map(amount -> createRefund(amount.getKey(), amount.getValue()))
                .toArray(Settlement[]::new);
    }

    private static Settlement createRefund(String unit, double amount) {
        return switch (unit) {
            case "requests" -> new Settlement(unit, amount, amount);
            case "usd" -> new Settlement(unit, 0, 0);
            // A rate in any other unit models the provider's capacity, which a failed call has used.
            default -> new Settlement(unit, 0, amount);
        };
    }

    /**
     * Runs a call as the current caller, and blocks while it waits.
     *
     * @param arguments JSON text, or the maps and lists that it was parsed into
     */
    public <T extends @Nullable Object> T call(
            @Nullable Object arguments, Supplier<T> body, ToolResultReader<T> reader) {
        Caller caller = Caller.current();
        RepeatHistory.Entry repeats = checkRepeats(caller, arguments);
        Permit permit = null;
        if (request != null) {
            awaitFinalAnswerCheck(caller);
            permit = quotas.acquireNested(request);
        }
        T result;
        try (Scope _ = permit == null ? null : permit.makeCurrent()) {
            result = body.get();
        } catch (Throwable error) {
            finishWithError(permit, repeats, error);
            throw error;
        }
        finishWithResult(permit, repeats, result, reader);
        return result;
    }

    /** Like {@link #call}, but waits without a thread. Cancelling the result withdraws or cancels the call. */
    @SuppressWarnings("FutureReturnValueIgnored") // every stage ends in the outcome
    public <T> CompletableFuture<T> callAsync(
            Caller caller,
            @Nullable Object arguments,
            Supplier<CompletableFuture<T>> body,
            ToolResultReader<T> reader) {
        CompletableFuture<T> outcome = new CompletableFuture<>();
        COMPLETED
                .thenCompose(_ -> {
                    RepeatHistory.Entry repeats = checkRepeats(caller, arguments);
                    return acquirePermitAsync(caller, outcome)
                            .thenCompose(permit -> runAsync(caller, permit, repeats, body, reader, outcome));
                })
                .whenComplete((result, error) -> {
                    if (error == null) {
                        outcome.complete(result);
                    } else {
                        outcome.completeExceptionally(unwrapError(error));
                    }
                });
        return outcome;
    }

    @SuppressWarnings("FutureReturnValueIgnored") // the stage only propagates a cancellation
    private CompletableFuture<@Nullable Permit> acquirePermitAsync(Caller caller, CompletableFuture<?> outcome) {
        QuotaRequest quotaRequest = request;
        if (quotaRequest == null) {
            return COMPLETED.<@Nullable Permit>thenApply(_ -> null);
        }
        return checkFinalAnswerReserve(caller).<@Nullable Permit>thenCompose(_ -> {
            CompletableFuture<Permit> admission = quotas.acquireAsync(quotaRequest.caller(caller));
            outcome.whenComplete((_, _) -> admission.cancel(false));
            return admission.<@Nullable Permit>thenApply(permit -> permit);
        });
    }

    @SuppressWarnings("FutureReturnValueIgnored") // the stage only propagates a cancellation
    private <T> CompletableFuture<T> runAsync(
            Caller caller,
            @Nullable Permit permit,
            RepeatHistory.@Nullable Entry repeats,
            Supplier<CompletableFuture<T>> body,
            ToolResultReader<T> reader,
            CompletableFuture<T> outcome) {
        if (outcome.isDone()) {
            // The call was cancelled during its admission, so the tool has cost nothing.
            releasePermit(permit, new CancellationException(), true);
            return outcome;
        }
        return COMPLETED
                .thenCompose(_ -> {
                    try (Scope _ = caller.restore();
                            Scope _ = permit == null ? null : permit.makeCurrent()) {
                        CompletableFuture<T> running = body.get();
                        outcome.whenComplete((_, _) -> running.cancel(true));
                        return running;
                    }
                })
                .whenComplete((result, error) -> {
                    if (error == null) {
                        finishWithResult(permit, repeats, result, reader);
                    } else {
                        finishWithError(permit, repeats, unwrapError(error));
                    }
                });
    }

    private static Throwable unwrapError(Throwable error) {
        return error instanceof CompletionException && error.getCause() != null ? error.getCause() : error;
    }

    /** Returns the entry that records the call's result, or null if repeats are not counted. */
    private RepeatHistory.@Nullable Entry checkRepeats(Caller caller, @Nullable Object arguments) {
        RepeatHistory history = maxRepeats == ToolRule.UNLIMITED_REPEATS ? null : repeatHistories.findHistory(caller);
        if (history == null) {
            return null;
        }
        RepeatHistory.Entry entry = history.getEntry(name, arguments);
        int skippedCallCount = entry.recordCall(maxRepeats);
        if (skippedCallCount == 0) {
            return entry;
        }
        if (skippedCallCount == 1) {
            throw new ToolCallSkippedException("This call was skipped: tool '" + name
                    + "' has repeatedly returned the same result for these arguments (max-repeats " + maxRepeats
                    + "). Use that result, or change the arguments. Repeating the call ends the run.");
        }
        throw new QuotaExceededException(
                QuotaExceededException.Reason.RUN_LIMIT, name, null, "max-repeats " + maxRepeats, null);
    }

    private void awaitFinalAnswerCheck(Caller caller) {
        try {
            checkFinalAnswerReserve(caller).join();
        } catch (CompletionException e) {
            throw e.getCause() instanceof RuntimeException cause ? cause : e;
        }
    }

    /** Fails with {@link ToolCallSkippedException} if the call would spend what the run's final answer needs. */
    private CompletableFuture<?> checkFinalAnswerReserve(Caller caller) {
        FinalAnswerState state = FinalAnswerState.find(caller);
        return state == null || !state.hasReserveOn(quotaNames)
                ? COMPLETED
                : quotas.readRunRemainders(requireNonNull(request).caller(caller))
                        .thenAccept(state::skipToolIfReserveNeeded);
    }

    private <T extends @Nullable Object> void finishWithResult(
            @Nullable Permit permit, RepeatHistory.@Nullable Entry repeats, T result, ToolResultReader<T> reader) {
        try {
            if (repeats != null) {
                repeats.recordResult(reader.toText().apply(result));
            }
            if (permit != null && reader.isError().test(result)) {
                Throwable error = ToolErrors.fromMessage(reader.toText().apply(result));
                releasePermit(permit, error, ToolErrors.isRefundable(error));
            }
        } finally {
            if (permit != null) {
                quotas.closeAtFixedCost(permit);
            }
        }
    }

    private void finishWithError(@Nullable Permit permit, RepeatHistory.@Nullable Entry repeats, Throwable error) {
        releasePermit(permit, ToolErrors.toProviderError(error), ToolErrors.isRefundable(error));
        if (repeats != null && !ToolErrors.isRefusal(error)) {
            repeats.recordResult(error.toString());
        }
    }

    private void releasePermit(@Nullable Permit permit, Throwable error, boolean refundsCost) {
        if (permit == null) {
            return;
        }
        try (permit) {
            // Backoff must be in force before the refund wakes waiting calls.
            permit.fail(error);
            if (refundsCost && refund.length > 0) {
                quotas.settle(permit, refund);
            }
        }
    }
}
