package dev.agentquota.store.local;

import dev.agentquota.limit.Limit;
import dev.agentquota.store.BinaryReader;
import dev.agentquota.store.BinaryWriter;
import dev.agentquota.store.Costs;
import dev.agentquota.store.Grant;
import dev.agentquota.store.KeySelector;
import dev.agentquota.store.ReservationCodec;
import dev.agentquota.store.ReservationId;
import dev.agentquota.store.ReservationStore;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.StoredReservation;
import java.util.List;
import java.util.Set;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * A grant with a reservation. Each step changes the limiter states, the reservation and the ledger under the lock of the
 * {@link ChangeFeed}, which also guards the fields. After an expiry this object is the reservation's tombstone.
 */
public final class LocalReservation implements Grant {
    /** The timeout of a reservation that the engine did not request, and that only a restart expires. */
    static final long NO_TIMEOUT = Limit.FOREVER;

    private enum Status {
        OPEN,
        EXPIRED,
        RESOLVED
    }

    private final LocalReservations owner;
    private final ChangeFeed feed;

    /** Null if the claim has no estimate on any limit and no slot. */
    private final @Nullable LocalGrant holds;

    private final long admittedAtMicros;
    private final boolean isRequested;
    private final ReservationId id;
    private StoredReservation stored;
    private Status status = Status.OPEN;
    private Set<String> erasedQuotas = Set.of();
    long timeoutMicros;

    /** On the host's clock. */
    long deadline;

    @Nullable
    String responseId;

    LocalReservation(
            LocalReservations owner,
            StoredReservation stored,
            @Nullable LocalGrant holds,
            long admittedAtMicros,
            long timeoutMicros) {
        this.owner = owner;
        this.feed = owner.feed;
        this.id = stored.id();
        this.stored = stored;
        this.holds = holds;
        this.admittedAtMicros = admittedAtMicros;
        this.timeoutMicros = timeoutMicros;
        this.isRequested = timeoutMicros != NO_TIMEOUT;
    }

    public ReservationId getId() {
        return id;
    }

    public boolean isOpen() {
        return status == Status.OPEN;
    }

    StoredReservation getStored() {
        return stored;
    }

    @Override
    public @Nullable ReservationId getReservationId() {
        return isRequested ? id : null;
    }

    @Override
    public long getAdmittedAtMicros() {
        return admittedAtMicros;
    }

    @Override
    public void settle(Costs actual) {
        settle(actual, List.of());
    }

    @Override
    public void settle(Costs actual, List<StoredRecord> records) {
        finishStep(feed.callLocked(() -> {
            if (status == Status.EXPIRED) {
                long now = holds == null
                        ? 0
                        : holds.settleDifferences(
                                actual,
                                owner.host.getNowMicros() - owner.host.getWallClockLagMicros() - admittedAtMicros);
                commitStep(stored.toAdjustments(anonymizeErased(records)));
                return now;
            }
            long now = holds == null ? 0 : holds.settleUnits(actual, true);
            if (isOpen() && stored.isResolvedBy(actual, records)) {
                endAs(Status.RESOLVED);
            } else if (isOpen()) {
                stored = stored.withSettlement(actual, records);
                feed.getListener().onReservationChanged(this);
            }
            commitStep(anonymizeErased(records));
            return now;
        }));
    }

    @Override
    public void close(Costs settled) {
        close(settled, List.of());
    }

    @Override
    public void close(Costs settled, List<StoredRecord> records) {
        // Only the grant's own thread resolves it, so that status can be read without the lock.
        if (status == Status.RESOLVED && records.isEmpty()) {
            releaseSlots();
            return;
        }
        long now = feed.callLocked(() -> status == Status.EXPIRED ? 0 : resolve(settled, records));
        releaseSlots();
        finishStep(now);
    }

    /** Settles the units that are not in {@code settled} at their estimates. */
    private long resolve(Costs settled, List<StoredRecord> records) {
        long now = holds == null ? 0 : holds.settleAtEstimates(settled);
        endAs(Status.RESOLVED);
        commitStep(anonymizeErased(records));
        return now;
    }

    @Override
    public void readExpiredRecords(Consumer<List<StoredRecord>> consumer) {
        // Closing has acquired the lock, and the status cannot change after it.
        consumer.accept(status == Status.EXPIRED ? stored.createExpiredRecords(admittedAtMicros, 0) : List.of());
    }

    @Override
    public void chargeExcess(Costs actual) {
        chargeExcess(actual, List.of());
    }

    @Override
    public void chargeExcess(Costs actual, List<StoredRecord> records) {
        finishStep(feed.callLocked(() -> {
            long now = holds == null ? 0 : holds.settleUnits(actual, false);
            commitStep(anonymizeErased(records));
            return now;
        }));
    }

    @Override
    public void detach(String newResponseId) {
        feed.runLocked(() -> {
            if (isOpen()) {
                owner.detach(this, newResponseId);
            }
        });
        releaseSlots();
        finishStep(0);
    }

    /** Implements {@link ReservationStore#settleDetachedReservation}. */
    boolean settleDetached(Costs actual, List<StoredRecord> records) {
        boolean wasOpen = feed.callLocked(() -> {
            if (!isOpen()) {
                return false;
            }
            if (holds != null) {
                holds.settleUnits(actual, true);
            }
            resolve(actual, records);
            return true;
        });
        if (wasOpen) {
            notifyReleased();
            feed.getListener().afterSettlement(true);
        }
        return wasOpen;
    }

    /** Refunds the estimates and releases the slots of a call that will not run. */
    public void cancel() {
        feed.runLocked(() -> {
            if (isOpen()) {
                if (holds != null) {
                    holds.refundEstimates();
                }
                resolve(Costs.NONE, List.of());
            }
        });
        releaseSlots();
    }

    /** Settles this open reservation at its estimates, and returns the appended records. The caller holds the lock. */
    List<StoredRecord> expire() {
        if (holds != null) {
            holds.settleAtEstimates(Costs.NONE);
        }
        endAs(Status.EXPIRED);
        return commitStep(stored.createExpiredRecords(admittedAtMicros, owner.host.toEpochDay(admittedAtMicros)));
    }

    /** After a settlement that no permit made, raises the alerts and wakes the calls that waited for the holds. */
    void notifyReleased() {
        if (holds != null) {
            holds.notifyHighSpend(owner.host.getNowMicros());
        }
        feed.callLocked(stored::items)
                .forEach(item -> owner.host.wakeWaiters(item.scope().getQuota(), item.key()));
    }

    private void endAs(Status newStatus) {
        if (isOpen()) {
            status = newStatus;
            owner.remove(this, newStatus == Status.EXPIRED);
        }
    }

    private List<StoredRecord> commitStep(List<StoredRecord> records) {
        List<StoredRecord> completed = holds == null ? records : holds.addCreditPaid(records);
        feed.markChanged(stored.items());
        feed.appendRecords(completed);
        return completed;
    }

    private void finishStep(long now) {
        feed.getListener().afterSettlement(true);
        if (holds != null) {
            holds.notifyHighSpend(now);
        }
    }

    /** Moves this reservation's part in {@code quota} to the anonymous key, if it has a selected key. */
    void eraseKeys(String quota, KeySelector selector) {
        if (stored.hasKey(quota, selector)) {
            stored = stored.anonymize(quota, selector);
            erasedQuotas =
                    Stream.concat(erasedQuotas.stream(), Stream.of(quota)).collect(Collectors.toSet());
            if (holds != null) {
                holds.markErased(quota, selector);
            }
            feed.getListener().onReservationChanged(this);
        }
    }

    private List<StoredRecord> anonymizeErased(List<StoredRecord> records) {
        return erasedQuotas.isEmpty()
                ? records
                : records.stream()
                        .map(record -> erasedQuotas.contains(record.quota()) ? record.anonymize() : record)
                        .toList();
    }

    @Override
    public void releaseSlots() {
        if (holds != null) {
            holds.releaseSlots();
        }
    }

    @Override
    public boolean isBorrowed(int itemIndex, boolean concurrencyOnly) {
        return holds != null && holds.isBorrowed(itemIndex, concurrencyOnly);
    }

    /** Encodes this open reservation for {@link #decode}. The caller holds the lock. The layout must not change. */
    public BinaryWriter encode(BinaryWriter out) {
        int storedOffset = out.size();
        ReservationCodec.write(stored, out)
                .insertLengthPrefix(storedOffset)
                .writeLong(admittedAtMicros)
                .writeLong(deadline - owner.host.getWallClockLagMicros())
                .writeNullableString(responseId);
        LocalGrant.writeHolds(holds, out);
        return out;
    }

    static LocalReservation decode(LocalReservations owner, LocalStore store, byte[] bytes) {
        BinaryReader in = new BinaryReader(bytes);
        StoredReservation stored = ReservationCodec.decode(in.readBytes());
        long admittedAtMicros = in.readLong();
        long deadline = in.readLong() + owner.host.getWallClockLagMicros();
        String responseId = in.readNullableString();
        LocalReservation reservation = new LocalReservation(
                owner,
                stored,
                LocalGrant.readHolds(store, stored.items(), in),
                admittedAtMicros,
                StoredReservation.DETACHED_TIMEOUT_MICROS);
        reservation.deadline = deadline;
        reservation.responseId = responseId;
        return reservation;
    }
}
