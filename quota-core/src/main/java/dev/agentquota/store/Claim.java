package dev.agentquota.store;

import dev.agentquota.limit.Limit;
import java.util.Arrays;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * One call's demand on all its limits, granted atomically. A claim may be acquired many times.
 *
 * <p>Items are ordered by quota name, and within a quota the key's own item comes first; no scope appears twice. Each
 * limit of an item passes if its usage is at most its {@linkplain Limit#computeMaxUsage maximum usage}. If the item may
 * borrow, a limit that does not pass is replaced by its loan, and the later items of that quota must then leave their
 * borrowing floor free.
 */
public final class Claim {
    /** The {@link #getWaitingSince} value of a call that is not queued. */
    public static final long NOT_WAITING = Long.MAX_VALUE;

    /** Queue details, used only by stores that order waiters across nodes. */
    private record QueueInfo(boolean mayWait, int backlog, List<FairShare> shares) {
        static final QueueInfo NON_WAITING = new QueueInfo(false, 1, List.of());
        static final QueueInfo SINGLE_WAITER = new QueueInfo(true, 1, List.of());
    }

    private final ClaimItem[] items;
    private final int urgency;
    private final long waitingSince;
    private final QueueInfo queueInfo;
    private final @Nullable ReservationRequest reservationRequest;

    // Precomputed for the most common kind of claim, which is acquired many times. The fields are inline because a
    // separate object would cost as much as it saves.
    private final @Nullable Limit simpleLimit;
    private final double simpleScaledCost;
    private final double simpleMaxUsage;

    /** Creates a claim. It keeps {@code items}, which must not be modified afterwards. */
    public Claim(ClaimItem[] items, int urgency, long waitingSince) {
        this(
                items,
                urgency,
                waitingSince,
                waitingSince == NOT_WAITING ? QueueInfo.NON_WAITING : QueueInfo.SINGLE_WAITER,
                null);
    }

    private Claim(
            ClaimItem[] items,
            int urgency,
            long waitingSince,
            QueueInfo queueInfo,
            @Nullable ReservationRequest reservationRequest) {
        this.reservationRequest = reservationRequest;
        this.queueInfo = queueInfo;
        this.items = items;
        this.urgency = urgency;
        this.waitingSince = waitingSince;
        Limit singleLimit = items.length == 1 && items[0].limits().size() == 1
                ? items[0].limits().get(0)
                : null;
        this.simpleLimit =
                singleLimit == null || singleLimit.isBudget() || reservationRequest != null ? null : singleLimit;
        this.simpleScaledCost = singleLimit == null ? 0 : singleLimit.toScaledAmount(items[0].getCost(singleLimit));
        this.simpleMaxUsage = singleLimit == null ? 0 : items[0].computeMaxUsage(0, false);
    }

    /** Returns the limit of a simple claim, which has exactly one limit and no budget; null for other claims. */
    public @Nullable Limit getSimpleLimit() {
        return simpleLimit;
    }

    /** Returns the scaled cost of a simple claim. */
    public double getSimpleScaledCost() {
        return simpleScaledCost;
    }

    /** Returns the {@linkplain ClaimItem#computeMaxUsage maximum usage} at which a simple claim is granted. */
    public double getSimpleMaxUsage() {
        return simpleMaxUsage;
    }

    /** Returns this claim for a call that will be queued if it is denied. */
    public Claim withWaitingAllowed() {
        return new Claim(items, urgency, waitingSince, QueueInfo.SINGLE_WAITER, reservationRequest);
    }

    /** Returns this claim with a request for a reservation. Each grant of it gets its own reservation. */
    public Claim withReservation(ReservationRequest request) {
        return new Claim(items, urgency, waitingSince, queueInfo, request);
    }

    public @Nullable ReservationRequest getReservationRequest() {
        return reservationRequest;
    }

    /** Returns a view of the items, which must not be modified. */
    public List<ClaimItem> getItems() {
        return Arrays.asList(items);
    }

    /**
     * Returns this claim with its state in the node's queue. Shares of quotas whose total it does not use are omitted.
     */
    public Claim withQueueInfo(boolean mayWait, int backlog, List<FairShare> fairShares) {
        return new Claim(
                items,
                urgency,
                waitingSince,
                new QueueInfo(
                        mayWait,
                        backlog,
                        fairShares.stream()
                                .filter(share -> findTotalItemIndex(share.quota()) >= 0)
                                .toList()),
                reservationRequest);
    }

    /** Returns the index of the first item on limits that all keys of {@code quota} share, or -1. */
    public int findTotalItemIndex(String quota) {
        for (int i = 0; i < items.length; i++) {
            if (items[i].key() == null && items[i].scope().getQuota().equals(quota)) {
                return i;
            }
        }
        return -1;
    }

    public int size() {
        return items.length;
    }

    public ClaimItem getItem(int index) {
        return items[index];
    }

    /**
     * Returns the urgency, where 0 is highest. A shared store orders waiters across nodes by this and {@link
     * #getWaitingSince}.
     */
    public int getUrgency() {
        return urgency;
    }

    /** Returns when the call was queued, on its node's clock, or {@link #NOT_WAITING}. */
    public long getWaitingSince() {
        return waitingSince;
    }

    /** Returns whether the call is retried if this claim is denied. */
    public boolean mayWait() {
        return queueInfo.mayWait;
    }

    /** Returns the number of calls with the same keys and urgency that wait on the node, including this one. */
    public int getBacklog() {
        return queueInfo.backlog;
    }

    public List<FairShare> getFairShares() {
        return queueInfo.shares;
    }
}
