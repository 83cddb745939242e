package dev.agentquota.llm.internal.meter;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import dev.agentquota.Caller;
import dev.agentquota.Scope;
import dev.agentquota.spi.CallerContext;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The context of a model call, passed from the code above a client down to the layer that sees the HTTP request. It
 * travels in a thread-local, a Reactor context or the {@code CallRegistry}. One call may consist of several attempts.
 */
public final class ModelCall {
    /** The empty context. */
    public static final ModelCall NONE = new ModelCall(null, null, false, Map.of(), null, null, null);

    private static final ThreadLocal<@Nullable ModelCall> CURRENT = new ThreadLocal<>();

    /** Null to use the caller of the thread that sends the request. */
    private final @Nullable Caller caller;

    private final @Nullable ModelMeter meter;
    private final boolean chatModelCall;

    /** The text fields of the multipart form that the call uploads, if a layer above the HTTP client knows them. */
    private final Map<String, String> formFields;

    /** Completes when the application cancels the call. Null for a blocking call, which cannot be cancelled. */
    private final @Nullable CompletableFuture<Boolean> cancellation;

    /**
     * An attempt that an upper layer has admitted. A lower layer takes it over, so that the request is charged once.
     */
    final @Nullable ModelAttempt openAttempt;

    /** Null unless a layer above the client asks for it. */
    private final @Nullable ModelCallOutcome outcome;

    private ModelCall(
            @Nullable Caller caller,
            @Nullable ModelMeter meter,
            boolean chatModelCall,
            Map<String, String> formFields,
            @Nullable CompletableFuture<Boolean> cancellation,
            @Nullable ModelAttempt openAttempt,
            @Nullable ModelCallOutcome outcome) {
        this.outcome = outcome;
        this.caller = caller;
        this.meter = meter;
        this.chatModelCall = chatModelCall;
        this.formFields = formFields;
        this.cancellation = cancellation;
        this.openAttempt = openAttempt;
    }

    /** Returns the current thread's call, or {@link #NONE}. */
    public static ModelCall getCurrent() {
        return requireNonNullElse(CURRENT.get(), NONE);
    }

    /** Makes this the current call of the thread until the scope is closed. */
    public Scope makeCurrent() {
        ModelCall previousCall = CURRENT.get();
        CURRENT.set(this);
        return () -> CURRENT.set(previousCall);
    }

    /** Returns a cancellable copy that captures the current caller, for use on another thread. */
    public ModelCall detach() {
        return detach(getCaller());
    }

    /** Like {@link #detach()}, with {@code explicitCaller} instead of the current caller. */
    public ModelCall detach(Caller explicitCaller) {
        ModelCall detached = new ModelCall(
                explicitCaller, meter, chatModelCall, formFields, new CompletableFuture<>(), openAttempt, outcome);
        onCancel(detached::cancel);
        return detached;
    }

    /** Returns a copy for one round of a {@code ChatClient}, which is also charged to the quotas of its advisors. */
    public ModelCall asChatClientCall(ModelMeter advisorMeter) {
        return new ModelCall(caller, advisorMeter, true, formFields, cancellation, null, outcome);
    }

    /** Returns a copy for a nested call, such as a tool's, which must not take over the enclosing attempt. */
    public ModelCall withoutOpenAttempt() {
        return new ModelCall(caller, meter, chatModelCall, formFields, cancellation, null, outcome);
    }

    /** Returns a copy marked as a chat model call, whose request is metered regardless of its URL. */
    public ModelCall asChatModelCall() {
        return isChatModelCall()
                ? this
                : new ModelCall(caller, meter, true, formFields, cancellation, openAttempt, outcome);
    }

    /** Returns a copy that passes {@code attempt} to lower layers, or this call if {@code attempt} is null. */
    public ModelCall withOpenAttempt(@Nullable ModelAttempt attempt) {
        return attempt == null
                ? this
                : new ModelCall(caller, attempt.meter, chatModelCall, formFields, cancellation, attempt, outcome);
    }

    /** Returns a copy with its own outcome, which includes the wait of an attempt that an upper layer has admitted. */
    public ModelCall withNewOutcome() {
        ModelCallOutcome newOutcome = new ModelCallOutcome();
        if (openAttempt != null && outcome != null) {
            newOutcome.addWait(outcome.getWaitMicros());
        }
        return withOutcome(newOutcome);
    }

    public ModelCall withOutcome(ModelCallOutcome newOutcome) {
        return new ModelCall(caller, meter, chatModelCall, formFields, cancellation, openAttempt, newOutcome);
    }

    public @Nullable ModelCallOutcome getOutcome() {
        return outcome;
    }

    public ModelCall withFormFields(Map<String, String> fields) {
        return new ModelCall(caller, meter, chatModelCall, fields, cancellation, openAttempt, outcome);
    }

    public Map<String, String> getFormFields() {
        return formFields;
    }

    public Caller getCaller() {
        return getCallerOrElse(CallerContext::capture);
    }

    /** Returns the captured caller, or the result of {@code fallback} if there is none. */
    public Caller getCallerOrElse(Supplier<Caller> fallback) {
        return caller != null ? caller : fallback.get();
    }

    /** Returns the meter that combines the quotas of {@code clientMeter} and of this call. */
    public ModelMeter resolveMeter(ModelMeter clientMeter, boolean embedding) {
        return meter == null || (embedding && isChatModelCall()) || !clientMeter.canMergeWith(meter)
                ? clientMeter
                : clientMeter.mergeWith(meter);
    }

    public boolean isChatModelCall() {
        return chatModelCall;
    }

    /** Dequeues a waiting attempt, settles a running attempt, and prevents further attempts. */
    public void cancel() {
        requireNonNull(cancellation).complete(true);
    }

    public boolean isCancelled() {
        return cancellation != null && cancellation.isDone();
    }

    /** Runs {@code action} when the call is cancelled, or immediately if it already is. */
    @SuppressWarnings("FutureReturnValueIgnored") // the result of the action is unused
    public void onCancel(Runnable action) {
        if (cancellation != null) {
            cancellation.thenRun(action);
        }
    }
}
