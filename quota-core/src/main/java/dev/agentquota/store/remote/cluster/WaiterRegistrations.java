package dev.agentquota.store.remote.cluster;

import static java.util.Objects.requireNonNullElse;

import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.remote.protocol.StoreOperation;
import dev.agentquota.store.remote.runtime.NodeRuntime;
import dev.agentquota.store.usage.KeyId;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/**
 * Tracks the keys and totals for which this node has registered a waiter in the store. Thread-safe.
 *
 * <p>The store wakes a node when its waiter is next, and reserves the capacity meanwhile. The scheduler does not report
 * when a waiter leaves, so a node that is woken and then sends no claim deregisters.
 *
 * <p>Messages can be lost and leases expire without notification, so waiting calls also poll. The poll interval grows
 * with the number of waiting nodes or keys, which bounds the total load.
 */
public final class WaiterRegistrations {
    public static final long POLL_INTERVAL_MICROS = TimeUnit.MILLISECONDS.toMicros(500);
    private static final long MAX_TOTAL_POLL_MICROS = 4 * POLL_INTERVAL_MICROS;
    private static final long MAX_KEY_POLL_MICROS = TimeUnit.SECONDS.toMicros(30);
    private static final long POLL_MICROS_PER_NODE = TimeUnit.MILLISECONDS.toMicros(20);
    private static final long POLL_MICROS_PER_KEY = TimeUnit.MILLISECONDS.toMicros(10);
    private static final long TTL_MARGIN_MICROS = TimeUnit.SECONDS.toMicros(1);
    private static final long RETRY_GRACE_NANOS = TimeUnit.MILLISECONDS.toNanos(2);

    /**
     * A registration as of the latest batch that renewed it. Store messages about an earlier {@code sequence} are
     * stale.
     */
    private record Registration(ClaimItem item, long sequence, long expiresAt) {}

    /** Removes a registration from the store. */
    public interface Deregistration {
        /** Returns the duration of the last round trip for {@code item}, in nanoseconds. */
        long getRoundTripNanos(ClaimItem item);

        void submit(StoreOperation.Deregister operation);
    }

    private final NodeRuntime runtime;
    private final ClusterMembership membership;
    private final Deregistration deregistration;
    private final Map<KeyId, Registration> totalRegistrations = new ConcurrentHashMap<>();
    private final Map<KeyId, Registration> keyRegistrations = new ConcurrentHashMap<>();

    public WaiterRegistrations(NodeRuntime runtime, ClusterMembership membership, Deregistration deregistration) {
        this.runtime = runtime;
        this.membership = membership;
        this.deregistration = deregistration;
    }

    private Map<KeyId, Registration> selectMap(KeyId id) {
        return id.key() == null ? totalRegistrations : keyRegistrations;
    }

    /** Returns the current poll interval for a call that waits for a per-key limit. */
    public long getKeyPollInterval() {
        return Math.min(MAX_KEY_POLL_MICROS, POLL_MICROS_PER_KEY * keyRegistrations.size());
    }

    /** Returns how long the store must keep the registration of a call that polls at {@code keyPollInterval}. */
    public static long computeTtl(long keyPollInterval) {
        return Math.max(MAX_TOTAL_POLL_MICROS, keyPollInterval) + TTL_MARGIN_MICROS;
    }

    /**
     * Returns the delay before a denied call retries. It polls less often if no refund or release can admit it before
     * {@code minWait}.
     */
    public long computePollDelay(ClaimItem blockingItem, long wakeAfter, long minWait, long keyPollInterval) {
        long pollInterval = Math.max(
                POLL_INTERVAL_MICROS,
                Math.min(
                        MAX_TOTAL_POLL_MICROS,
                        Math.max(
                                minWait,
                                POLL_MICROS_PER_NODE * membership.getPosition().nodeCount())));
        // Aligns the keys' polls, so that they share round trips.
        long alignedDelay =
                keyPollInterval - Math.floorMod(runtime.host().getNowMicros() + keyPollInterval, POLL_INTERVAL_MICROS);
        return Math.min(wakeAfter, blockingItem.key() == null ? pollInterval : Math.max(pollInterval, alignedDelay));
    }

    public void registerClaim(Claim claim, long sequence, long keyPollInterval) {
        long expiresAt = runtime.host().getNowMicros() + computeTtl(keyPollInterval);
        for (int i = 0; i < claim.size(); i++) {
            KeyId id = KeyId.of(claim.getItem(i));
            selectMap(id).put(id, new Registration(claim.getItem(i), sequence, expiresAt));
        }
    }

    /** Removes the key registrations of a decided claim, except for a key that denied it or has more waiting calls. */
    public void onClaimDecided(Claim claim, @Nullable ClaimItem blockingItem) {
        for (int i = 0; i < claim.size() && (blockingItem != null || claim.getBacklog() == 1); i++) {
            KeyId id = KeyId.of(claim.getItem(i));
            if (blockingItem == null || !id.equals(KeyId.of(blockingItem))) {
                keyRegistrations.remove(id);
            }
        }
    }

    public void scheduleWakeUp(KeyId id, long sequence, long wakeAt) {
        long delayMicros = wakeAt - runtime.clock().now();
        if (delayMicros <= 0) {
            wakeWaiters(id, sequence);
        } else {
            runtime.host().scheduleTask(runtime.host().getNowMicros() + delayMicros, () -> wakeWaiters(id, sequence));
        }
    }

    private void wakeWaiters(KeyId id, long sequence) {
        Registration registration = selectMap(id).get(id);
        if (registration != null && registration.sequence > sequence) {
            return;
        }
        runtime.host().wakeWaiters(id.quota(), requireNonNullElse(id.key(), ""));
        if (registration != null) {
            // The scheduler retries immediately, unless it already has claims in flight.
            runtime.scheduleTask(RETRY_GRACE_NANOS + 3 * deregistration.getRoundTripNanos(registration.item), () -> {
                if (selectMap(id).remove(id, registration)) {
                    deregistration.submit(new StoreOperation.Deregister(registration.item, sequence));
                }
            });
        }
    }

    /** Drops expired registrations. */
    public void onTick() {
        long now = runtime.host().getNowMicros();
        totalRegistrations.values().removeIf(registration -> registration.expiresAt < now);
        keyRegistrations.values().removeIf(registration -> registration.expiresAt < now);
    }

    /** Wakes the per-key waiters, which poll slowly. */
    public void wakeKeyWaiters() {
        keyRegistrations.keySet().stream()
                .map(KeyId::quota)
                .distinct()
                .toList()
                .forEach(quota -> runtime.host().wakeWaiters(quota, null));
    }
}
