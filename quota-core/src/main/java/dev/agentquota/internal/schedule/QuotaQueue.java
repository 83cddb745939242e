package dev.agentquota.internal.schedule;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Priority;
import dev.agentquota.internal.config.EnforcementMode;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaConfig;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.LimitKinds;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.limit.Limit;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The waiters of one quota. Flows within their key's share are dispatched before flows that borrow. Guarded by the
 * scheduler's lock, except for the fields that the fast path and the meters read.
 */
final class QuotaQueue {
    static final int LEVEL_COUNT = Priority.values().length;

    final Quota quota;
    SchedulerShard shard;
    final BypassCandidates bypassCandidates = new BypassCandidates(this);
    final Set<Flow> flows = new LinkedHashSet<>();

    /** The running calls that have been asked to yield the total's slots to higher-ranked waiters. */
    final List<RunningCall> preemptedCalls = new ArrayList<>();

    /** Counts wake-ups. Each one invalidates the block reasons from this quota's shared limits. */
    long wakeCount;

    /** The most recent block reason from a shared limit, used to explain the refusal of calls queued behind it. */
    volatile @Nullable BlockReason lastBlockReason;

    long lastBlockedAt;
    DeadlineQueue.@Nullable Task wakeTask;
    DeadlineQueue.@Nullable Task promotionTask;
    int claimsInFlight;

    /** The number of waiters that count against {@code max-queue}. */
    int boundedWaiterCount;

    /** An index of those waiters, kept only while the queue is near {@code max-queue}. */
    @Nullable
    EvictionOrder<Waiter> evictionOrder;

    private final Map<String, KeyQueue> keyQueues = new ConcurrentHashMap<>();
    private final AtomicIntegerArray sizeByLevel = new AtomicIntegerArray(LEVEL_COUNT);

    private @Nullable FairQueue<Flow> withinShareQueue;
    private @Nullable FairQueue<Flow> borrowerQueue;
    private int blockedLevelMask;
    private double meanHoldMicros;
    private volatile int size;

    /** Like {@link #size} and {@link #sizeByLevel}, but the alternatives of one call count once. */
    private volatile int callCount;

    private final AtomicIntegerArray callCountByLevel = new AtomicIntegerArray(LEVEL_COUNT);

    /**
     * Whether every waiter is blocked by its own key or by another quota. Set only after the scheduler has examined the
     * queue.
     */
    private volatile boolean isUncontended;

    /**
     * The number of flows that {@linkplain Flow#isContending may contend} for the shared limits. The others wait for
     * their own keys, even while they retry.
     */
    private volatile int contenderCount;

    QuotaQueue(Quota quota, SchedulerShard shard) {
        this.quota = quota;
        this.shard = shard;
    }

    boolean allowsFastPath(QuotaPlan quotaPlan) {
        return size == 0
                || ((isUncontended || contenderCount == 0 || !hasSharedLimits())
                        && !keyQueues.containsKey(quotaPlan.getKeyOrAnonymous()));
    }

    int size() {
        return size;
    }

    int getCallCount() {
        return callCount;
    }

    int getCallCount(Priority priority) {
        return callCountByLevel.get(priority.level());
    }

    /** Returns the number of waiters with a higher priority than {@code priority}. */
    int countHigherPriorityWaiters(Priority priority) {
        return IntStream.range(0, priority.level()).map(sizeByLevel::get).sum();
    }

    @Nullable
    KeyQueue findKeyQueue(String key) {
        return keyQueues.get(key);
    }

    Collection<KeyQueue> getKeyQueues() {
        return keyQueues.values();
    }

    KeyQueue registerFlow(Flow flow, String key) {
        adjustContenderCount(flows.add(flow) && flow.isContending() ? 1 : 0);
        KeyQueue keyQueue = keyQueues.computeIfAbsent(key, _ -> new KeyQueue(this, key));
        keyQueue.flowCount++;
        return keyQueue;
    }

    void unregisterFlow(Flow flow, KeyQueue keyQueue, DeadlineQueue deadlines) {
        adjustContenderCount(flows.remove(flow) && flow.isContending() ? -1 : 0);
        bypassCandidates.removeBlocked(flow);
        keyQueue.parkedFlows.remove(flow);
        keyQueue.borrowingFlows.remove(flow);
        if (--keyQueue.flowCount == 0) {
            deadlines.cancel(keyQueue.wakeTask);
            keyQueues.remove(keyQueue.key);
        }
    }

    @SuppressWarnings("NonAtomicVolatileUpdate") // only the holder of the scheduler's lock writes
    void adjustWaiterCount(Waiter waiter, Flow flow, KeyQueue keyQueue, int delta) {
        int callDelta = waiter.alternativeGroup == null
                ? delta
                : waiter.alternativeGroup.adjustMemberCount(keyQueue, flow.level, delta);
        keyQueue.callCount += callDelta;
        callCountByLevel.addAndGet(flow.level, callDelta);
        callCount += callDelta;
        keyQueue.waiterCount += delta;
        sizeByLevel.addAndGet(flow.level, delta);
        size += delta;
    }

    @SuppressWarnings("NonAtomicVolatileUpdate") // only the holder of the scheduler's lock writes
    void adjustContenderCount(int delta) {
        contenderCount += delta;
    }

    FairQueue<Flow> getFairQueue(Flow.QueueMembership membership) {
        isUncontended = false;
        if (withinShareQueue == null || borrowerQueue == null) {
            withinShareQueue = new FairQueue<>(LEVEL_COUNT);
            borrowerQueue = new FairQueue<>(LEVEL_COUNT);
        }
        return membership.isBorrowing ? borrowerQueue : withinShareQueue;
    }

    /** Returns the flow at the head of the queue, whether or not it is blocked. */
    @Nullable
    Flow peekHead(long now) {
        Flow head = peekHead(withinShareQueue, now);
        return head != null ? head : peekHead(borrowerQueue, now);
    }

    private @Nullable Flow peekHead(@Nullable FairQueue<Flow> fairQueue, long now) {
        QuotaConfig config = quota.getConfig();
        Flow head = fairQueue == null ? null : fairQueue.peek(now, config.agingMicros, blockedLevelMask);
        if (head == null || head.getSharedBlockReason() == null) {
            return head;
        }
        // A promoted call that is blocked must not keep higher-priority calls from the capacity reserved for them.
        Flow highestPriorityFlow = requireNonNull(requireNonNull(fairQueue).peek(now, Limit.FOREVER, blockedLevelMask));
        return config.getReservedFraction(highestPriorityFlow.flowKey.priority())
                        < config.getReservedFraction(head.flowKey.priority())
                ? highestPriorityFlow
                : head;
    }

    /** Returns the next time at which aging may change the head of the queue. */
    long getNextPromotionTime(long now) {
        FairQueue<Flow> fairQueue =
                withinShareQueue == null || withinShareQueue.isEmpty() ? borrowerQueue : withinShareQueue;
        return fairQueue == null
                ? Limit.FOREVER
                : fairQueue.getNextPromotionTime(now, quota.getConfig().agingMicros, blockedLevelMask);
    }

    /** Returns whether the head of the queue is blocked on a limit of this quota that is among {@code limitKinds}. */
    boolean isHeadBlockedOn(LimitKinds limitKinds, long now) {
        Flow head = peekHead(now);
        BlockReason blockReason = head == null ? null : head.getSharedBlockReason();
        return blockReason != null && blockReason.getQuota() == quota && limitKinds.isAffectedBy(blockReason);
    }

    /** Returns the flows that are within their key's share and wait for the total, highest priority first. */
    Stream<Flow> getFlowsWithinShare() {
        return withinShareQueue == null ? Stream.empty() : withinShareQueue.values();
    }

    /** Returns whether keys compete for any limit of this quota. If not, a flow need not queue behind other keys. */
    boolean hasSharedLimits() {
        QuotaConfig config = quota.getConfig();
        return config.mode != EnforcementMode.SHADOW
                && (config.total.hasEnforcedLimit() || config.backoff || config.kvCacheTokens > 0);
    }

    /**
     * Returns whether {@code waiter} must keep its position here to avoid starvation. A budget that has denied no call
     * during the wait has room for everyone, so blocking it would only stall calls that need none of the waiter's other
     * quotas.
     */
    boolean isContendedFor(Waiter waiter) {
        QuotaConfig config = quota.getConfig();
        boolean hasOnlyBudgets = config.total.enforcesOnlyBudgets() && !config.backoff && config.kvCacheTokens == 0;
        return hasSharedLimits()
                && (!hasOnlyBudgets || (lastBlockReason != null && lastBlockedAt >= waiter.waitStartMicros));
    }

    /** Records that a shared limit denied a flow of priority {@code level}. */
    void recordBlock(BlockReason blockReason, int level, long now) {
        lastBlockReason = blockReason;
        lastBlockedAt = now;
        blockedLevelMask |= blockReason.scope() == BlockReason.BlockScope.PRIORITY ? 1 << level : 0;
    }

    void clearBlocks() {
        wakeCount++;
        blockedLevelMask = 0;
    }

    void publishContention() {
        isUncontended = claimsInFlight == 0
                && (withinShareQueue == null || withinShareQueue.isEmpty())
                && (borrowerQueue == null || borrowerQueue.isEmpty());
    }

    /** Returns the moving average of the slot hold time, which is the estimate for the next call. */
    double getMeanHoldMicros() {
        return meanHoldMicros;
    }

    void recordHoldTime(long holdMicros) {
        meanHoldMicros += (holdMicros - meanHoldMicros) / 8;
    }
}
