package dev.agentquota.store.file;

import dev.agentquota.store.BinaryReader;
import dev.agentquota.store.BinaryWriter;
import dev.agentquota.store.LedgerTotal;
import dev.agentquota.store.RecordCodec;
import dev.agentquota.store.ReservationId;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.local.StateId;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Changes that are committed together, and their form in an entry of the {@link WriteAheadLog}. An empty value is a
 * deletion. Not thread-safe.
 */
final class ChangeGroup {

    static final byte[] DELETED = {};

    /** Bounds the memory of one commit. */
    private static final int MAX_SIZE = 40_000;

    /** Only calls that a failing disk does not refuse can reach this. */
    private static final int MAX_RECORD_COUNT = 100_000;

    private static final int RECORD_TAG = 0;
    private static final int STATE_TAG = 1;
    private static final int RESERVATION_TAG = 2;
    private static final int VALUE_TAG = 3;

    final Map<StateId, byte[]> states = new HashMap<>();
    final Map<ReservationId, byte[]> reservations = new HashMap<>();

    /** By record name. */
    final Map<String, byte[]> values = new HashMap<>();

    private final List<StoredRecord> records = new ArrayList<>();
    private final Map<LedgerTotal.Id, LedgerTotal> totalsOfDroppedRecords = new HashMap<>();

    /** Returns whether this group is full, with {@code addedStateCount} more states. */
    boolean isFull(int addedStateCount) {
        return records.size() + states.size() + addedStateCount >= MAX_SIZE;
    }

    void addRecord(StoredRecord record) {
        if (records.size() < MAX_RECORD_COUNT || !record.kind().isCharge()) {
            records.add(record);
            return;
        }
        if (totalsOfDroppedRecords.isEmpty()) {
            FileCommitWriter.LOG.log(
                    System.Logger.Level.ERROR,
                    "More than " + MAX_RECORD_COUNT
                            + " usage records await the disk. Until it is written, further charges count only in balances and totals");
        }
        LedgerTotal.forEachTotal(record, total -> totalsOfDroppedRecords.merge(total.id(), total, LedgerTotal::plus));
    }

    static void encodeRecord(StoredRecord record, BinaryWriter entry) {
        RecordCodec.write(record, entry.writeLong(RECORD_TAG));
    }

    static void encodeState(StateId id, byte[] value, BinaryWriter entry) {
        entry.writeLong(STATE_TAG)
                .writeString(id.quota())
                .writeString(id.scope())
                .writeNullableString(id.key())
                .writeBytes(value);
    }

    static void encodeReservation(ReservationId id, BinaryWriter value, BinaryWriter entry) {
        entry.writeLong(RESERVATION_TAG)
                .writeLong(id.nodeId())
                .writeLong(id.sequence())
                .writeBytes(value.getArray(), value.size());
    }

    static void encodeValue(String name, byte[] value, BinaryWriter entry) {
        entry.writeLong(VALUE_TAG).writeString(name).writeBytes(value);
    }

    /** Adds the changes of a log entry. */
    void addEntry(byte[] entry) {
        for (BinaryReader in = new BinaryReader(entry); in.hasRemaining(); ) {
            switch (in.readInt()) {
                case RECORD_TAG -> addRecord(RecordCodec.read(in));
                case STATE_TAG ->
                    states.put(new StateId(in.readString(), in.readString(), in.readNullableString()), in.readBytes());
                case RESERVATION_TAG ->
                    reservations.put(new ReservationId(in.readLong(), in.readLong()), in.readBytes());
                default -> values.put(in.readString(), in.readBytes());
            }
        }
    }

    /** Stages the changes and clears this group. It reads before it puts, so it is safe to retry. */
    void drainTo(RecordBuffer buffer, FileLedger ledger) {
        List<LedgerTotal> totals = new ArrayList<>(LedgerTotal.sumRecords(records));
        totals.addAll(totalsOfDroppedRecords.values());
        ledger.writeEntries(buffer, records, totals);
        states.forEach((id, value) -> buffer.putRecord(RecordNames.ofState(id), emptyToNull(value)));
        reservations.forEach((id, value) ->
                buffer.putRecord(RecordNames.of(RecordNames.RESERVATION, id.toString()), emptyToNull(value)));
        values.forEach((name, value) -> buffer.putRecord(name, emptyToNull(value)));
        records.clear();
        List.of(totalsOfDroppedRecords, states, reservations, values).forEach(Map::clear);
    }

    private static byte @Nullable [] emptyToNull(byte[] value) {
        return value.length == 0 ? null : value;
    }
}
