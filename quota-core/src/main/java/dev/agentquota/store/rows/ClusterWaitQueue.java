package dev.agentquota.store.rows;

import static java.util.Objects.requireNonNull;

import dev.agentquota.limit.KeyLimiterStates;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimiterState;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.remote.protocol.OperationResult;
import dev.agentquota.store.remote.protocol.StoreOperation;
import dev.agentquota.store.usage.KeyId;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.ListIterator;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * Orders the nodes that wait for one limit, so that the node that frees capacity cannot always reacquire it. An
 * instance serves one batch of one node.
 *
 * <p>A node whose waiting claim is denied is registered on the denying row until it is granted a claim there. Other
 * nodes' claims must leave the capacity that it needs, unless they are more urgent, or equally urgent and their node
 * has waited longer since its last grant. A waiter's departure is not reported, so before a registration denies a claim
 * its node is woken, and the claim is {@linkplain OperationResult.Retry retried} until that node has renewed the registration
 * or is known to be gone.
 */
public final class ClusterWaitQueue {
    /**
     * Longer than the polling interval of a call that waits for a total. A call that waits for its key supplies its own
     * TTL.
     */
    public static final long REGISTRATION_TTL_MICROS = TimeUnit.SECONDS.toMicros(3);

    /** The delay before a claim that has yielded is retried, in case the other node's waiter has left. */
    static final long RECHECK_DELAY_MICROS = TimeUnit.MILLISECONDS.toMicros(100);

    private static final byte VERSION = 1;
    private static final int REGISTRATION_BYTES = 6 * Long.BYTES + Double.BYTES + Integer.BYTES + 2;

    /** Borrowers rank after every call within its own share, unless they are critical. */
    private static final int BORROWER_RANK_OFFSET = 5;

    /**
     * The sort key of a waiting claim.
     *
     * @param waiterId distinguishes the waiting calls of one node
     * @param nodeWaitingSince when its node started to wait for this grant
     */
    private record RemoteWaiter(long nodeId, long waiterId, int rank, long queuedAt, long nodeWaitingSince) {}

    /**
     * A node's registration as a waiter on one limit.
     *
     * @param maxUsage the maximum scaled usage at which its claim passes; negative if unknown
     * @param lastSeenAt when its node last retried; strictly increasing
     * @param notified whether its node has been woken to retry
     */
    private record Registration(
            RemoteWaiter waiter, int limitHash, double maxUsage, long lastSeenAt, long expiresAt, boolean notified) {}

    /**
     * Identifies a limit on whose capacity another node has precedence.
     *
     * @param probedAt as in {@link OperationResult.Retry}, or {@link StoreOperation.Acquire#NOT_CONTENDED} if that node is known to be
     *     waiting
     */
    record YieldDecision(int itemIndex, int limitIndex, long retryAfterMicros, long probedAt) {}

    private final long nodeId;
    private final long now;
    private final Function<KeyId, byte[]> storedBytesLoader;
    private final Map<KeyId, List<Registration>> registrationsByKey = new HashMap<>();
    private final Map<Long, Set<KeyId>> wakeUpsByNode = new HashMap<>();
    private boolean hasLocalWaiter;

    /**
     * Creates the queue for one batch.
     *
     * @param storedBytesLoader returns the last result of {@link #encodeRegistrations} for a locked row, or an empty
     *     array
     */
    public ClusterWaitQueue(long nodeId, long now, Function<KeyId, byte[]> storedBytesLoader) {
        this.nodeId = nodeId;
        this.now = now;
        this.storedBytesLoader = storedBytesLoader;
    }

    /** Returns, for each other node, the rows on which it should retry. */
    public Map<Long, Set<KeyId>> getWakeUpsByNode() {
        return wakeUpsByNode;
    }

    /** Returns whether the batch has registered this node as a waiter. */
    public boolean hasLocalWaiter() {
        return hasLocalWaiter;
    }

    /** Returns why a claim that fits must yield to another node's waiter, or null if it may proceed. */
    @Nullable
    YieldDecision yieldToWaiter(StoreOperation.Acquire acquire, Claim claim, KeyLimiterStates[] itemLimiters) {
        YieldDecision unconfirmed = null;
        for (int itemIndex = 0; itemIndex < claim.size(); itemIndex++) {
            ClaimItem item = claim.getItem(itemIndex);
            for (ListIterator<Registration> iterator =
                            getRegistrations(KeyId.of(item)).listIterator();
                    iterator.hasNext(); ) {
                Registration registration = iterator.next();
                int limitIndex = findLimitIndex(registration, item);
                if (limitIndex < 0 || registration.waiter.nodeId == nodeId || registration.maxUsage < 0) {
                    continue;
                }
                Limit limit = item.limits().get(limitIndex);
                LimiterState limiter = requireNonNull(itemLimiters[itemIndex].findCompatible(limit));
                if (limiter.isUsageAtMost(registration.maxUsage - limit.toScaledAmount(item.getReservedAmount(limit)))
                        || !hasPrecedence(registration.waiter, createWaiter(acquire, claim, itemLimiters), item)) {
                    continue;
                }
                long retryAfterMicros = limit.isConcurrency()
                        ? Limit.FOREVER
                        : Math.max(
                                1000,
                                limiter.isUsageAtMost(registration.maxUsage)
                                        ? 0
                                        : limiter.computeWaitMicros(registration.maxUsage, now));
                boolean probed = acquire.contendedAt() != StoreOperation.Acquire.NOT_CONTENDED;
                if (probed && registration.lastSeenAt > acquire.contendedAt()) {
                    return new YieldDecision(
                            itemIndex, limitIndex, retryAfterMicros, StoreOperation.Acquire.NOT_CONTENDED);
                } else if (acquire.isLastAttempt()) {
                    iterator.remove();
                } else {
                    iterator.set(wakeNode(KeyId.of(item), registration));
                    long lastSeenAt = Math.max(
                            Math.max(now, registration.lastSeenAt), unconfirmed == null ? 0 : unconfirmed.probedAt);
                    unconfirmed = new YieldDecision(
                            itemIndex, limitIndex, retryAfterMicros, probed ? acquire.contendedAt() : lastSeenAt);
                }
            }
        }
        return unconfirmed;
    }

    /** Registers a waiting claim on the limit that denied it, and removes its other registrations. */
    void onDenied(
            StoreOperation.Acquire acquire,
            Claim claim,
            KeyLimiterStates[] itemLimiters,
            int itemIndex,
            int limitIndex) {
        if (claim.getWaitingSince() == Claim.NOT_WAITING) {
            return;
        }
        RemoteWaiter waiter = createWaiter(acquire, claim, itemLimiters);
        for (int i = 0; i < claim.size(); i++) {
            if (i != itemIndex) {
                ClaimItem otherItem = claim.getItem(i);
                getRegistrations(KeyId.of(otherItem))
                        .removeIf(registration ->
                                belongsToClaim(registration, claim) && findLimitIndex(registration, otherItem) >= 0);
            }
        }
        ClaimItem item = claim.getItem(itemIndex);
        int limitHash = computeLimitHash(item, limitIndex);
        List<Registration> registrations = getRegistrations(KeyId.of(item));
        Predicate<Registration> replaced = registration -> belongsToClaim(registration, claim)
                || (registration.waiter.nodeId == nodeId && registration.limitHash == limitHash);
        long lastSeenAt = registrations.stream()
                .filter(replaced)
                .mapToLong(registration -> registration.lastSeenAt + 1)
                .reduce(now, Math::max);
        registrations.removeIf(replaced);
        registrations.add(new Registration(
                new RemoteWaiter(
                        nodeId, waiter.waiterId, waiter.rank, waiter.queuedAt, Math.min(now, waiter.nodeWaitingSince)),
                limitHash,
                item.computeMaxUsage(limitIndex, isBorrowing(claim, itemLimiters)),
                lastSeenAt,
                now + (item.key() == null ? REGISTRATION_TTL_MICROS : acquire.keyRegistrationTtl()),
                false));
        hasLocalWaiter = true;
    }

    /** Removes this node's registrations, and wakes the nodes whose claims fit in the remaining capacity. */
    void onGranted(Claim claim, KeyLimiterStates[] itemLimiters) {
        for (int itemIndex = 0; claim.getWaitingSince() != Claim.NOT_WAITING && itemIndex < claim.size(); itemIndex++) {
            ClaimItem item = claim.getItem(itemIndex);
            KeyLimiterStates limiters = itemLimiters[itemIndex];
            KeyId key = KeyId.of(item);
            if (getRegistrations(key)
                    .removeIf(registration ->
                            registration.waiter.nodeId == nodeId && findLimitIndex(registration, item) >= 0)) {
                getRegistrations(key).replaceAll(registration -> {
                    int limitIndex = findLimitIndex(registration, item);
                    LimiterState limiter = limitIndex < 0
                            ? null
                            : limiters.findCompatible(item.limits().get(limitIndex));
                    return limiter != null && limiter.isUsageAtMost(registration.maxUsage)
                            ? wakeNode(key, registration)
                            : registration;
                });
            }
        }
    }

    void onCapacityFreed(KeyId key) {
        getRegistrations(key).replaceAll(registration -> wakeNode(key, registration));
    }

    private Registration wakeNode(KeyId key, Registration registration) {
        if (registration.notified || registration.waiter.nodeId == nodeId) {
            return registration;
        }
        wakeUpsByNode
                .computeIfAbsent(registration.waiter.nodeId, _ -> new HashSet<>())
                .add(key);
        return new Registration(
                registration.waiter,
                registration.limitHash,
                registration.maxUsage,
                registration.lastSeenAt,
                registration.expiresAt,
                true);
    }

    private boolean belongsToClaim(Registration registration, Claim claim) {
        return registration.waiter.nodeId == nodeId && registration.waiter.waiterId == claim.getWaitingSince();
    }

    private RemoteWaiter createWaiter(StoreOperation.Acquire acquire, Claim claim, KeyLimiterStates[] itemLimiters) {
        long nodeWaitingSince = Long.MAX_VALUE;
        for (int i = 0; claim.getWaitingSince() != Claim.NOT_WAITING && i < claim.size(); i++) {
            for (Registration registration : getRegistrations(KeyId.of(claim.getItem(i)))) {
                if (registration.waiter.nodeId == nodeId && findLimitIndex(registration, claim.getItem(i)) >= 0) {
                    nodeWaitingSince = Math.min(nodeWaitingSince, registration.waiter.nodeWaitingSince);
                }
            }
        }
        int rank = claim.getUrgency()
                + (claim.getUrgency() > 0 && isBorrowing(claim, itemLimiters) ? BORROWER_RANK_OFFSET : 0);
        return new RemoteWaiter(nodeId, claim.getWaitingSince(), rank, now - acquire.waitedMicros(), nodeWaitingSince);
    }

    private static boolean isBorrowing(Claim claim, KeyLimiterStates[] itemLimiters) {
        for (int itemIndex = 0; itemIndex < claim.size(); itemIndex++) {
            ClaimItem item = claim.getItem(itemIndex);
            for (int i = 0; item.mayBorrow() && i < item.limits().getNonLoanCount(); i++) {
                if (item.limits().getLoanIndex(i) >= 0
                        && !requireNonNull(itemLimiters[itemIndex].findCompatible(
                                        item.limits().get(i)))
                                .isUsageAtMost(item.computeMaxUsage(i, false))) {
                    return true;
                }
            }
        }
        return false;
    }

    private boolean hasPrecedence(RemoteWaiter first, RemoteWaiter second, ClaimItem item) {
        long agingMicros = Math.max(1, item.scope().getAgingMicros());
        // Aging promotes a call, but never to critical.
        return Comparator.<RemoteWaiter>comparingLong(candidate -> Math.min(
                                candidate.rank, Math.max(1, candidate.rank - (now - candidate.queuedAt) / agingMicros)))
                        .thenComparingLong(RemoteWaiter::nodeWaitingSince)
                        .thenComparingLong(RemoteWaiter::nodeId)
                        .compare(first, second)
                < 0;
    }

    /** Returns the index of the registration's limit if the item has a cost on it, and otherwise -1. */
    private static int findLimitIndex(Registration registration, ClaimItem item) {
        for (int i = 0; i < item.limits().getNonLoanCount(); i++) {
            if (computeLimitHash(item, i) == registration.limitHash
                    && item.getCost(item.limits().get(i)) > 0) {
                return i;
            }
        }
        return -1;
    }

    /** Returns an identifier of the limit that is equal on every node. */
    private static int computeLimitHash(ClaimItem item, int limitIndex) {
        Limit limit = item.limits().get(limitIndex);
        return Objects.hash(
                item.scope().getName(),
                limit.getUnit(),
                limit.getPeriodMicros(),
                limit.getRole().name());
    }

    private List<Registration> getRegistrations(KeyId key) {
        return registrationsByKey.computeIfAbsent(key, _ -> decodeRegistrations(storedBytesLoader.apply(key)));
    }

    /** Decodes the unexpired registrations. Those in an unknown format are treated as expired. */
    private List<Registration> decodeRegistrations(byte[] bytes) {
        List<Registration> registrations = new ArrayList<>();
        ByteBuffer in = ByteBuffer.wrap(bytes);
        if (in.hasRemaining() && in.get() == VERSION) {
            while (in.remaining() >= REGISTRATION_BYTES) {
                RemoteWaiter waiter =
                        new RemoteWaiter(in.getLong(), in.getLong(), in.get(), in.getLong(), in.getLong());
                registrations.add(new Registration(
                        waiter, in.getInt(), in.getDouble(), in.getLong(), in.getLong(), in.get() != 0));
            }
        }
        registrations.removeIf(registration -> registration.expiresAt <= now);
        return registrations;
    }

    /**
     * Returns the bytes to store with a changed row; empty if there are no waiters. An expired row must retain them for
     * {@link #REGISTRATION_TTL_MICROS}.
     */
    public byte[] encodeRegistrations(KeyId key) {
        List<Registration> registrations = getRegistrations(key);
        if (registrations.isEmpty()) {
            return new byte[0];
        }
        ByteBuffer out = ByteBuffer.allocate(1 + registrations.size() * REGISTRATION_BYTES)
                .put(VERSION);
        for (Registration registration : registrations) {
            RemoteWaiter waiter = registration.waiter;
            out.putLong(waiter.nodeId)
                    .putLong(waiter.waiterId)
                    .put((byte) waiter.rank)
                    .putLong(waiter.queuedAt)
                    .putLong(waiter.nodeWaitingSince);
            out.putInt(registration.limitHash)
                    .putDouble(registration.maxUsage)
                    .putLong(registration.lastSeenAt)
                    .putLong(registration.expiresAt)
                    .put((byte) (registration.notified ? 1 : 0));
        }
        return out.array();
    }
}
