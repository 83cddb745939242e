package dev.agentquota.store.remote;

import dev.agentquota.store.ReservationCodec;
import dev.agentquota.store.StoredReservation;
import dev.agentquota.store.remote.pipeline.ShardPipeline;
import dev.agentquota.store.remote.protocol.LedgerBackend;
import dev.agentquota.store.remote.protocol.ReservationEntry;
import dev.agentquota.store.remote.reservation.ReservationStep;
import dev.agentquota.store.remote.runtime.NodeRuntime;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;

/** Polls for reservations whose deadline has passed or whose owner is gone, and expires them. Any number of nodes may do so at once. */
final class ReservationExpirer {
    private static final long MAX_POLL_INTERVAL_NANOS = TimeUnit.SECONDS.toNanos(1);
    private static final long REPLAY_DELAY_NANOS = TimeUnit.SECONDS.toNanos(5);
    private static final int MAX_POLL_SIZE = 200;

    private final NodeRuntime runtime;
    private final LedgerBackend backend;
    private final Set<String> shards;
    private final Function<String, ShardPipeline> pipelineResolver;
    private volatile boolean isPolling;
    private volatile long nextPollNanos;
    private long includeOrphansAtNanos;

    ReservationExpirer(
            NodeRuntime runtime,
            LedgerBackend backend,
            Set<String> shards,
            Function<String, ShardPipeline> pipelineResolver) {
        this.runtime = runtime;
        this.backend = backend;
        this.shards = shards;
        this.pipelineResolver = pipelineResolver;
        nextPollNanos = runtime.getNanoTime();
        includeOrphansAtNanos = nextPollNanos;
    }

    /** Runs on the node's timer. */
    @SuppressWarnings("FutureReturnValueIgnored") // the next poll finds what this one failed to expire
    void onTick(RemoteStore.Health health) {
        long now = runtime.getNanoTime();
        long leaseNanos = runtime.settings().lease().toNanos();
        if (!health.reachable()) {
            // An outage ends every membership, so the other nodes need time to renew theirs.
            includeOrphansAtNanos = health.outages() > 0 ? now + leaseNanos / 2 : now;
            // If the store has lost writes, the other nodes must first replay their settlements and expiries.
            nextPollNanos = health.outages() > 0 ? now + Math.min(REPLAY_DELAY_NANOS, leaseNanos / 2) : now;
        } else if (!isPolling && now - nextPollNanos >= 0) {
            isPolling = true;
            backend.findDueReservations(
                            Set.copyOf(shards), runtime.clock().now(), now - includeOrphansAtNanos >= 0, MAX_POLL_SIZE)
                    .orTimeout(runtime.settings().getBackgroundTimeoutMillis(), TimeUnit.MILLISECONDS)
                    .thenCompose(entries -> CompletableFuture.allOf(entries.stream()
                                    .map(this::expireReservation)
                                    .toArray(CompletableFuture<?>[]::new))
                            .thenApply(_ -> entries.size()))
                    .whenComplete((count, _) -> {
                        nextPollNanos = count != null && count == MAX_POLL_SIZE
                                ? now
                                : now + Math.min(MAX_POLL_INTERVAL_NANOS, leaseNanos / 4);
                        isPolling = false;
                    });
        }
    }

    private CompletableFuture<Boolean> expireReservation(ReservationEntry entry) {
        StoredReservation reservation = ReservationCodec.decode(entry.encoded());
        return pipelineResolver
                .apply(reservation.items().getFirst().scope().getShard())
                .submitStep(
                        entry,
                        reservation,
                        new ReservationStep.Expire(runtime.host().toEpochDay(entry.admittedAt())));
    }
}
