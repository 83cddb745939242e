package dev.agentquota.store.remote.protocol;

import dev.agentquota.limit.BudgetStatus;
import dev.agentquota.limit.CreditBalance.CreditDraw;
import dev.agentquota.store.Denial;
import dev.agentquota.store.FairShare;
import dev.agentquota.store.UsageReading;
import dev.agentquota.store.WriteResult;
import java.math.BigDecimal;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The result of one {@link StoreOperation}. A {@code usage} list holds {@link UsageReading#used} after the operation, for
 * each item of the claim.
 */
public sealed interface OperationResult {
    OperationResult NOTHING = new Nothing();

    /** The result of a skipped acquisition, or of a check that found no denial. */
    record Nothing() implements OperationResult {}

    /** A granted claim. {@code receipts} is ordered by item and then by limit. */
    record Granted(List<ChargeReceipt> receipts, List<double[]> usage, List<FairShare.ClusterUsage> clusterUsages)
            implements OperationResult {
        public Granted(List<ChargeReceipt> receipts, List<double[]> usage) {
            this(receipts, usage, List.of());
        }
    }

    /** The fields of a {@link Denial}, with the blocking limit given by {@code itemIndex} and {@code limitIndex}. */
    record NoCapacity(
            int itemIndex,
            int limitIndex,
            long wakeAfter,
            long retryAfter,
            long minWait,
            @Nullable BudgetStatus budgetStatus,
            List<double[]> usage)
            implements OperationResult {}

    record TooManyKeys(int itemIndex) implements OperationResult {}

    /** Another node's waiter may have precedence. That node has been woken, and the claim must be retried. */
    record Retry(long contendedAt, List<double[]> usage) implements OperationResult {}

    /**
     * An item's state after an operation. Only an inspection needs more of {@code reading} than the usage.
     *
     * @param creditDraws those of an applied correction, ordered by item and then by amount, or that of an applied credit; otherwise empty
     */
    record Usage(UsageReading reading, WriteResult writeResult, List<CreditDraw> creditDraws)
            implements OperationResult {
        public Usage(UsageReading reading, WriteResult writeResult) {
            this(reading, writeResult, List.of());
        }
    }

    /** A {@link StoreOperation.Commit} that was applied, with one element for each of its updates. */
    record Committed(List<UpdateResult> updates) implements OperationResult {}

    /**
     * The state after one {@link StoreOperation.LimitUpdate}.
     *
     * @param used the usage of each limit of the item
     * @param held the part of the updated limit's usage that is holds, in its unit; only needed for a budget
     * @param creditConsumed the sum of the key's credits in the limit's unit, minus its balance
     */
    @SuppressWarnings("ArrayRecordComponent") // never compared
    record UpdateResult(double[] used, double held, CreditDraw creditDraw, BigDecimal creditConsumed) {}

    /** A {@link StoreOperation.Commit} whose expected revision differs. {@code current} is null if the reservation is absent. */
    record Conflict(@Nullable ReservationEntry current) implements OperationResult {}
}
