package dev.agentquota;

import dev.agentquota.internal.call.ContextFrame;
import java.time.Duration;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Permission to run one call. Close it when the call ends; closing is idempotent. Thread-safe. */
public interface Permit extends AutoCloseable {

    /**
     * Returns the permit of the annotated method running on this thread. If there is none, as in a unit test that calls
     * the bean without its proxy, returns a no-op permit.
     */
    static Permit current() {
        return ContextFrame.getPermit(ContextFrame.getCurrent()) instanceof Permit permit
                ? permit
                : NoOpPermit.INSTANCE;
    }

    /**
     * Replaces the estimate for {@code unit} with the actual usage. The difference is refunded immediately or becomes
     * debt. Only the first valid amount per unit counts, and nothing is refunded after {@link #close}. A negative or
     * non-finite {@code actual} means unknown, and keeps the estimate.
     *
     * @throws IllegalArgumentException if the request has no cost in {@code unit}
     */
    void settle(String unit, double actual);

    /** Like {@link #settle(String, double)}; null means unknown. */
    default void settle(String unit, @Nullable Number actual) {
        settle(unit, actual == null ? Double.NaN : actual.doubleValue());
    }

    /**
     * Reports that the call failed, for the breaker and for backoff. Call it before {@link #close}. Refusals and
     * cancellations ({@link CancellationException}, {@link InterruptedException}) count as neither failure nor success.
     */
    void fail(Throwable error);

    /**
     * Reports how long the call waited in the backend's own queue, for {@code total.concurrency: auto}. Call it as soon as
     * the backend starts the work. Only the first delay counts, and it has no effect on other quotas.
     *
     * @throws IllegalArgumentException if {@code delay} is negative
     */
    default void recordQueueDelay(Duration delay) {
        if (delay.isNegative()) {
            throw new IllegalArgumentException("delay is negative: " + delay);
        }
    }

    /**
     * Returns the id of the call's reservation, which all its {@link UsageRecord}s have; null unless the call pays a cost
     * budget.
     */
    default @Nullable String getReservationId() {
        return null;
    }

    /** Returns the zero-based index of the {@linkplain QuotaRequest#or alternative} that admitted the call. */
    default int choice() {
        return 0;
    }

    /**
     * Returns whether a higher-priority call, or a key whose share this call borrowed, is waiting for this call's slot.
     * If that call waits on another node, this method may block for one round trip to Redis.
     */
    default boolean shouldYield() {
        return false;
    }

    /**
     * If {@link #shouldYield} is true, releases the slot and blocks until it is reacquired. Rate limits are not charged
     * again.
     *
     * @throws QuotaExceededException if the slot is not reacquired within the call's maximum wait
     */
    default void checkpoint() {}

    /**
     * Releases this call's slots while {@code work} runs, then blocks until they are reacquired. A parent call uses it
     * to wait for child calls that need the same slots on other threads.
     *
     * @throws QuotaExceededException if the slots are not reacquired within the call's maximum wait
     */
    default <T extends @Nullable Object> T releaseWhile(Supplier<T> work) {
        return work.get();
    }

    /** Like {@link #releaseWhile(Supplier)}, for work with no result. */
    default void releaseWhile(Runnable work) {
        releaseWhile(() -> {
            work.run();
            return true;
        });
    }

    /** Non-blocking variant of {@link #releaseWhile(Supplier)}. The future completes after the slots are reacquired. */
    default <T extends @Nullable Object> CompletableFuture<T> releaseWhileAsync(
            Supplier<? extends CompletionStage<T>> work) {
        return CompletableFuture.completedFuture(this).thenCompose(_ -> work.get());
    }

    /** Makes this the {@linkplain #current current} permit of this thread until the scope is closed. */
    default Scope makeCurrent() {
        return ThreadScope.enter(this);
    }

    /** Releases the slots. Unsettled estimates become the final cost. */
    @Override
    void close();
}
