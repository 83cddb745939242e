package dev.agentquota.store.remote.cluster;

import dev.agentquota.store.remote.protocol.StoreOperation;
import dev.agentquota.store.remote.runtime.NodeRuntime;
import dev.agentquota.store.usage.KeyId;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;

/**
 * Tracks the slots that calls on other nodes are waiting for, as reported by the store. A holder that such a call
 * outranks offers its slot to the store, which accepts one offer per waiting call. Thread-safe.
 *
 * <p>A rank is an urgency, plus {@value #BORROWER_RANK_OFFSET} for a call that exceeds its key's own share.
 */
public final class PreemptionRequests {
    public static final int BORROWER_RANK_OFFSET = 5;

    /** The store repeats a request every second while the call is waiting. */
    private static final long REQUEST_TTL_NANOS = TimeUnit.SECONDS.toNanos(4);

    /** Limits the offer rate of holders that poll in a tight loop. */
    private static final long OFFER_BACKOFF_NANOS = TimeUnit.MILLISECONDS.toNanos(50);

    private final class Request {
        final int rank;
        final long receivedAtNanos = runtime.getNanoTime();
        volatile long declinedAtNanos = receivedAtNanos - OFFER_BACKOFF_NANOS;
        volatile int declinedRank;

        Request(int rank) {
            this.rank = rank;
        }
    }

    private final Map<KeyId, Request> requestsByKey = new ConcurrentHashMap<>();

    private final NodeRuntime runtime;

    public PreemptionRequests(NodeRuntime runtime) {
        this.runtime = runtime;
    }

    public void recordRequest(KeyId id, int rank) {
        requestsByKey.put(id, new Request(rank));
    }

    public boolean isEmpty() {
        return requestsByKey.isEmpty();
    }

    /**
     * Returns whether the store accepts {@code offer}. Blocks if a round trip is needed.
     *
     * @param wasAccepted whether the store accepted the same holder's previous offer
     */
    public boolean offerSlot(
            StoreOperation.OfferSlot offer, boolean wasAccepted, Predicate<StoreOperation.OfferSlot> sender) {
        Request request = requestsByKey.get(KeyId.of(offer.item()));
        if (request == null
                || request.rank >= offer.rank()
                || (!wasAccepted
                        && offer.rank() <= request.declinedRank
                        && runtime.getNanoTime() - request.declinedAtNanos < OFFER_BACKOFF_NANOS)) {
            return false;
        }
        boolean isAccepted = sender.test(offer);
        if (!isAccepted) {
            request.declinedRank = offer.rank();
            request.declinedAtNanos = runtime.getNanoTime();
        }
        return isAccepted;
    }

    public void onTick() {
        requestsByKey.values().removeIf(request -> runtime.getNanoTime() - request.receivedAtNanos > REQUEST_TTL_NANOS);
    }
}
