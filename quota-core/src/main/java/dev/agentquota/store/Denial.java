package dev.agentquota.store;

import dev.agentquota.limit.BudgetStatus;
import dev.agentquota.limit.Limit;
import org.jspecify.annotations.Nullable;

/**
 * The result of a claim that was not charged. A wait is {@link Limit#FOREVER} if elapsed time alone frees no capacity.
 *
 * <p>Among the exceeded limits, the one reported is chosen in this order: a key's limit before any other, a rate before
 * concurrency, the longest wait, the lowest index. If a limit's loan is also exhausted, the shorter of the two waits
 * applies.
 *
 * @param itemIndex the index of the denied item
 * @param limit the reported limit, never a loan; null unless the kind is {@code LIMIT_EXCEEDED}
 * @param used the usage of that limit
 * @param wakeAfterMicros the wait until that limit has capacity
 * @param retryAfterMicros the wait until all rates have capacity; forever if only concurrency is exceeded
 * @param minWaitMicros the shortest possible wait, if every estimate were refunded and every slot released, ignoring
 *     scaled limits and borrowing floors
 * @param budgetStatus the status of the limit, if it is a budget
 * @param cause why the store is unavailable, or empty
 */
public record Denial(
        Kind kind,
        int itemIndex,
        @Nullable Limit limit,
        double used,
        long wakeAfterMicros,
        long retryAfterMicros,
        long minWaitMicros,
        @Nullable BudgetStatus budgetStatus,
        String cause)
        implements AcquireResult {

    public enum Kind {
        LIMIT_EXCEEDED,
        TOO_MANY_KEYS,
        UNAVAILABLE,
        /** Not evaluated, because an earlier claim in the batch was denied by a key that both have. */
        SKIPPED
    }

    /** Creates a denial that no limit caused. */
    public static Denial of(Kind kind, int itemIndex) {
        return new Denial(kind, itemIndex, null, 0, Limit.FOREVER, Limit.FOREVER, Limit.FOREVER, null, "");
    }

    /** Creates a denial for an unavailable store. The call may wait unless {@code wakeAfterMicros} is forever. */
    public static Denial ofUnavailable(int itemIndex, String cause, long wakeAfterMicros) {
        return new Denial(
                Kind.UNAVAILABLE,
                itemIndex,
                null,
                0,
                wakeAfterMicros,
                Limit.FOREVER,
                wakeAfterMicros == Limit.FOREVER ? wakeAfterMicros : 0,
                null,
                cause);
    }

    /** Returns this denial with other wait times. */
    public Denial withWaits(long newWakeAfterMicros, long newRetryAfterMicros, long newMinWaitMicros) {
        return new Denial(
                kind,
                itemIndex,
                limit,
                used,
                newWakeAfterMicros,
                newRetryAfterMicros,
                newMinWaitMicros,
                budgetStatus,
                cause);
    }
}
