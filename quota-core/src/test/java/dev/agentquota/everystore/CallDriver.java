package dev.agentquota.everystore;

import dev.agentquota.Attempt;
import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.Quotas;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;

/** Applies each operation of a call to both a node and the model. No method blocks until the call is admitted. */
@SuppressWarnings("FutureReturnValueIgnored") // each stage reports both outcomes to the model
final class CallDriver {
    private final ReferenceModel model;

    CallDriver(ReferenceModel model) {
        this.model = model;
    }

    void tryAcquire(Quotas node, SimulatedCall.Parameters parameters) {
        SimulatedCall call = model.onRequested(parameters, "tryAcquire");
        Attempt attempt = node.tryAcquire(parameters.toRequest());
        recordOutcome(
                call,
                attempt.admitted() ? attempt.permit() : null,
                attempt.refusal().orElse(null),
                true);
    }

    void acquireAsync(Quotas node, SimulatedCall.Parameters parameters) {
        SimulatedCall call = model.onRequested(parameters, "acquireAsync");
        CompletableFuture<Permit> future = node.acquireAsync(parameters.toRequest());
        call.cancelAction = () -> future.cancel(false);
        boolean mayBeRefused = !parameters.maxWait().equals(SimulatedCall.LONG_MAX_WAIT);
        future.whenComplete((permit, error) -> recordOutcome(call, permit, error, mayBeRefused));
    }

    void acquire(Quotas node, SimulatedCall.Parameters parameters) {
        SimulatedCall call = model.onRequested(parameters, "acquire");
        CompletableFuture.supplyAsync(() -> node.acquire(parameters.toRequest()), task -> {
                    call.cancelAction = startThread(task)::interrupt;
                })
                .whenComplete((permit, error) -> recordOutcome(call, permit, error, false));
    }

    private void recordOutcome(SimulatedCall call, Permit permit, Throwable error, boolean mayBeRefused) {
        if (error == null) {
            model.onAdmitted(call, permit);
            return;
        }
        Throwable cause = error instanceof CompletionException ? error.getCause() : error;
        boolean isCapacityRefusal = cause instanceof QuotaExceededException refusal
                && (refusal.reason() == Reason.LIMIT || refusal.reason() == Reason.TIMEOUT);
        model.onRefused(call, cause, cause instanceof CancellationException || (mayBeRefused && isCapacityRefusal));
    }

    void cancelCall(SimulatedCall call) {
        model.onCancelled(call);
        call.cancelAction.run();
    }

    void settleCall(SimulatedCall call, String unit, int actual) {
        model.onSettled(call, unit, actual);
        call.permit.settle(unit, actual);
    }

    void closeCall(SimulatedCall call) {
        model.onClosed(call);
        call.permit.close();
    }

    void releaseWhileAsync(SimulatedCall call) {
        CompletableFuture<Boolean> work = suspendCall(call, "releaseWhileAsync");
        call.permit.releaseWhileAsync(() -> work).whenComplete((done, error) -> model.onResumed(call, error, false));
    }

    void releaseWhile(SimulatedCall call) {
        CompletableFuture<Boolean> work = suspendCall(call, "releaseWhile");
        CompletableFuture<Boolean> released = new CompletableFuture<>();
        CompletableFuture.supplyAsync(
                        () -> call.permit.releaseWhile(() -> released.complete(true) && work.join()),
                        CallDriver::startThread)
                .whenComplete((done, error) -> {
                    model.onResumed(call, error, false);
                    released.complete(false);
                });
        released.join();
    }

    private CompletableFuture<Boolean> suspendCall(SimulatedCall call, String methodName) {
        model.onSuspended(call, methodName);
        call.suspendedWork = new CompletableFuture<>();
        return call.suspendedWork;
    }

    void resumeCall(SimulatedCall call) {
        model.onResumeRequested(call);
        call.suspendedWork.complete(true);
    }

    void runCheckpoint(SimulatedCall call) {
        model.onSuspended(call, "checkpoint");
        model.onResumeRequested(call);
        CompletableFuture.runAsync(call.permit::checkpoint, CallDriver::startThread)
                .whenComplete((done, error) -> model.onResumed(call, error, true));
    }

    private static Thread startThread(Runnable task) {
        Thread thread = new Thread(task, "user");
        thread.setDaemon(true);
        thread.start();
        return thread;
    }
}
