package dev.agentquota.store.local;

import static java.util.Objects.requireNonNull;

import dev.agentquota.limit.Limit;
import dev.agentquota.store.AcquireResult;
import dev.agentquota.store.Claim;
import dev.agentquota.store.Costs;
import dev.agentquota.store.Denial;
import dev.agentquota.store.DetachedReservation;
import dev.agentquota.store.KeySelector;
import dev.agentquota.store.ReservationId;
import dev.agentquota.store.ReservationRequest;
import dev.agentquota.store.StoreHost;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.StoredReservation;
import java.security.SecureRandom;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.stream.Stream;

/** The open reservations of a {@link LocalStore}, and their expiry. The lock of the {@link ChangeFeed} guards the fields. */
public final class LocalReservations {
    final ChangeFeed feed;
    final StoreHost host;
    private final LocalStore store;
    private final long nodeId = new SecureRandom().nextLong();

    /** Reservations with the same timeout expire in insertion order, so each set is a queue. */
    private final Map<Long, Set<LocalReservation>> openByTimeout = new HashMap<>();

    private final Map<String, LocalReservation> detachedByResponseId = new HashMap<>();

    /** The expired reservations whose calls may still settle, so that an erasure reaches their adjustments. */
    private final Set<LocalReservation> expired = Collections.newSetFromMap(new WeakHashMap<>());

    private long lastSequence;
    private long timerDeadline = Limit.FOREVER;
    private Runnable cancelTimer = () -> {};

    LocalReservations(LocalStore store, ChangeFeed feed, StoreHost host) {
        this.store = store;
        this.feed = feed;
        this.host = host;
    }

    /** Decides a claim, and creates its reservation if it is granted. */
    AcquireResult acquire(Claim claim) {
        feed.lock.lock();
        try {
            long now = host.getNowMicros();
            AcquireResult result = store.evaluateClaim(claim, true, now);
            if (result instanceof Denial) {
                return result;
            }
            ReservationRequest request = claim.getReservationRequest();
            LocalReservation reservation = new LocalReservation(
                    this,
                    new StoredReservation(
                            new ReservationId(nodeId, ++lastSequence),
                            claim.getItems(),
                            request == null ? List.of() : request.estimates(),
                            Set.of()),
                    result instanceof LocalGrant holds ? holds : null,
                    now - host.getWallClockLagMicros(),
                    request == null
                            ? LocalReservation.NO_TIMEOUT
                            : Math.min(request.timeoutMicros(), LocalReservation.NO_TIMEOUT - 1));
            reservation.deadline = now + reservation.timeoutMicros;
            feed.markChanged(claim.getItems());
            if (request == null && reservation.getStored().isResolvedBy(Costs.NONE, List.of())) {
                return result;
            }
            add(reservation);
            return reservation;
        } finally {
            feed.unlock();
        }
    }

    private void add(LocalReservation reservation) {
        openByTimeout
                .computeIfAbsent(reservation.timeoutMicros, _ -> new LinkedHashSet<>())
                .add(reservation);
        if (reservation.responseId != null) {
            detachedByResponseId.put(reservation.responseId, reservation);
        }
        feed.getListener().onReservationChanged(reservation);
        scheduleExpiry(reservation.deadline);
    }

    void remove(LocalReservation reservation, boolean hasExpired) {
        requireNonNull(openByTimeout.get(reservation.timeoutMicros)).remove(reservation);
        if (reservation.responseId != null) {
            detachedByResponseId.remove(reservation.responseId, reservation);
        } else if (hasExpired) {
            expired.add(reservation);
        }
        feed.getListener().onReservationChanged(reservation);
    }

    void detach(LocalReservation reservation, String responseId) {
        remove(reservation, false);
        reservation.responseId = responseId;
        reservation.timeoutMicros = StoredReservation.DETACHED_TIMEOUT_MICROS;
        reservation.deadline = host.getNowMicros() + reservation.timeoutMicros;
        add(reservation);
    }

    Optional<DetachedReservation> findDetached(String responseId) {
        return feed.callLocked(() -> Optional.ofNullable(detachedByResponseId.get(responseId))
                .map(reservation -> new DetachedReservation(
                        responseId, reservation.getStored(), reservation.getAdmittedAtMicros())));
    }

    boolean settleDetached(DetachedReservation detached, Costs actual, List<StoredRecord> records) {
        return feed.callLocked(() -> Optional.ofNullable(detachedByResponseId.get(detached.responseId())))
                .filter(reservation ->
                        reservation.getId().equals(detached.reservation().id()))
                .map(reservation -> reservation.settleDetached(actual, records))
                .orElse(false);
    }

    private void scheduleExpiry(long deadline) {
        if (deadline < timerDeadline) {
            cancelTimer.run();
            timerDeadline = deadline;
            cancelTimer = host.scheduleTask(deadline, this::expireOverdue);
        }
    }

    private void expireOverdue() {
        feed.runLocked(() -> timerDeadline = Limit.FOREVER);
        while (expireEarliest()) {
            // Each expiry takes the lock on its own, so that calls go on in between.
        }
    }

    /** Expires the reservation with the earliest deadline if that has passed, or else schedules its expiry. */
    private boolean expireEarliest() {
        LocalReservation earliest;
        List<StoredRecord> records;
        feed.lock.lock();
        try {
            openByTimeout.values().removeIf(Set::isEmpty);
            earliest = openByTimeout.values().stream()
                    .map(queue -> queue.iterator().next())
                    .min(Comparator.comparingLong(reservation -> reservation.deadline))
                    .orElse(null);
            if (earliest == null || earliest.deadline > host.getNowMicros()) {
                scheduleExpiry(earliest == null ? Limit.FOREVER : earliest.deadline);
                return false;
            }
            records = earliest.expire();
        } finally {
            feed.unlock();
        }
        host.onReservationExpired(records);
        earliest.notifyReleased();
        return true;
    }

    private Stream<LocalReservation> streamOpen() {
        return openByTimeout.values().stream().flatMap(Set::stream);
    }

    /** Reports every open reservation, and the states that have its holds, as changed. The caller holds the lock. */
    public void markAllChanged() {
        streamOpen().forEach(reservation -> {
            feed.getListener().onReservationChanged(reservation);
            feed.markChanged(reservation.getStored().items());
        });
    }

    void eraseKeys(String quota, KeySelector selector) {
        Stream.concat(streamOpen(), expired.stream()).forEach(reservation -> reservation.eraseKeys(quota, selector));
    }

    /**
     * Restores the reservations of an earlier process, after its states. Detached ones stay open, and the others expire.
     * The caller holds the lock.
     *
     * @return the number that expired
     */
    public int restoreAll(List<byte[]> encodedReservations) {
        List<LocalReservation> restored = encodedReservations.stream()
                .map(bytes -> LocalReservation.decode(this, store, bytes))
                .sorted(Comparator.comparingLong(reservation -> reservation.deadline))
                .toList();
        int expiredCount = 0;
        for (LocalReservation reservation : restored) {
            add(reservation);
            if (reservation.responseId == null || reservation.deadline <= host.getNowMicros()) {
                host.onReservationExpired(reservation.expire());
                expiredCount++;
            }
        }
        return expiredCount;
    }
}
