package dev.agentquota.internal.money;

import dev.agentquota.SpendEvent;
import dev.agentquota.TimeSource;
import dev.agentquota.internal.support.EngineLog;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.internal.support.Micros;
import dev.agentquota.limit.Quantity;
import dev.agentquota.store.DerivedUnits;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.RecordAmount;
import dev.agentquota.store.RecordKind;
import dev.agentquota.store.StoredRecord;
import java.security.SecureRandom;
import java.time.LocalDate;
import java.time.ZoneId;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;

/** Assigns the ids, times and days of records, and publishes spend events. */
public final class UsageLedger {
    /** A day and its wall-clock bounds. */
    private record DayRange(long epochDay, long startMicros, long endMicros) {}

    final QuotaStore store;
    private final TimeSource timeSource;
    private final ZoneId zone;
    private final DerivedUnits units;
    private final EventDispatcher<SpendEvent> dispatcher;
    private final String idPrefix = Long.toHexString(new SecureRandom().nextLong()) + "-";
    private final AtomicLong expiredCount = new AtomicLong();
    private final AtomicLong lastSequence = new AtomicLong();

    /** The data race is benign, because the value is immutable. */
    private DayRange cachedDay = new DayRange(0, 0, 0);

    public UsageLedger(
            QuotaStore store,
            TimeSource timeSource,
            ZoneId zone,
            DerivedUnits units,
            EventDispatcher<SpendEvent> dispatcher) {
        this.store = store;
        this.timeSource = timeSource;
        this.zone = zone;
        this.units = units;
        this.dispatcher = dispatcher;
    }

    public DerivedUnits getUnits() {
        return units;
    }

    /** Returns the current date on the store's clock. */
    public LocalDate getCurrentDate() {
        return LocalDate.ofEpochDay(toEpochDay(toStoreTime(timeSource.nowMicros())));
    }

    /** Converts a time of this node's {@link TimeSource} to the store's wall clock. */
    long toStoreTime(long nodeMicros) {
        return store.toStoreTime(nodeMicros - timeSource.wallClockLagMicros());
    }

    public long toEpochDay(long wallClockMicros) {
        DayRange day = cachedDay;
        if (wallClockMicros < day.startMicros || wallClockMicros >= day.endMicros) {
            LocalDate date = LocalDate.ofInstant(Micros.toInstant(wallClockMicros), zone);
            day = new DayRange(date.toEpochDay(), getStartMicros(date), getStartMicros(date.plusDays(1)));
            cachedDay = day;
        }
        return day.epochDay;
    }

    private long getStartMicros(LocalDate date) {
        return TimeUnit.SECONDS.toMicros(date.atStartOfDay(zone).toEpochSecond());
    }

    /** Returns an id that is unique across nodes and restarts. */
    public String createRecordId() {
        return idPrefix + Long.toHexString(lastSequence.incrementAndGet());
    }

    /** Creates the record of a credit, a correction or a reset that is made now. */
    public StoredRecord createOperationRecord(
            String quota, String id, RecordKind kind, @Nullable String key, List<Quantity> quantities) {
        long now = toStoreTime(timeSource.nowMicros());
        return StoredRecord.ofOperation(
                quota,
                id,
                kind,
                now,
                toEpochDay(now),
                Objects.requireNonNullElse(key, ""),
                quantities.stream()
                        .map(quantity -> RecordAmount.of(quantity.unit(), quantity.amount()))
                        .toList());
    }

    /** Publishes an expiry. It logs at exponentially growing intervals, because one stopped node can leave thousands of reservations. */
    public void logExpiry(List<StoredRecord> records) {
        publishSpend(records);
        if (!records.isEmpty() && Long.bitCount(expiredCount.incrementAndGet()) == 1) {
            EngineLog.warn(
                    "A call was charged its estimate, because its node stopped or its reservation-timeout passed: quota="
                            + MessageText.quote(records.getFirst().quota()) + ", reservationId="
                            + records.getFirst().reservationId()
                            + ", expiredCount=" + expiredCount.get());
        }
    }

    boolean hasSpendListeners() {
        return dispatcher.hasListeners();
    }

    /** Publishes one spend event for the records that a call has in its quotas. */
    void publishSpend(List<StoredRecord> records) {
        if (!records.isEmpty()) {
            dispatcher.publishEvent(() -> RecordConverter.toSpendEvent(records));
        }
    }
}
