package dev.agentquota.store.jdbc;

import static java.util.Objects.requireNonNullElse;

import dev.agentquota.limit.CreditBalance;
import dev.agentquota.store.BinaryReader;
import dev.agentquota.store.BinaryWriter;
import dev.agentquota.store.KeySelector;
import dev.agentquota.store.ReservationId;
import dev.agentquota.store.remote.protocol.ChargeReceipt;
import dev.agentquota.store.remote.protocol.ReservationEntry;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The open reservations, and the tombstones of expired ones. */
final class ReservationTable {
    static final TableDefinition TABLE =
            TableDefinition.of("agent_quota_reservations", "id", "", "is_open owner deadline response_id body");

    private static final long NO_OWNER = -1;
    private static final List<ReservationEntry.Status> STATUSES = List.of(ReservationEntry.Status.values());

    private ReservationTable() {}

    private static RowId toRowId(ReservationId id) {
        return new RowId(id.nodeId(), id.sequence());
    }

    /** Queues a query that locks the reservations that exist among {@code ids}. */
    static Supplier<List<ReservationEntry>> lockEntries(SqlSession session, Collection<ReservationId> ids) {
        return session.queryByIds(
                "SELECT body FROM agent_quota_reservations WHERE ",
                ids.stream().map(ReservationTable::toRowId).distinct().sorted().toList(),
                " ORDER BY id FOR UPDATE",
                ReservationTable::readEntry);
    }

    /** Queues the writes. An entry that is not in {@code lockedIds} is inserted, so that a concurrent writer gets a conflict. */
    static void writeEntries(
            SqlSession session, Map<ReservationId, Optional<ReservationEntry>> entries, Set<ReservationId> lockedIds) {
        List<List<?>> inserts = new ArrayList<>();
        List<List<?>> updates = new ArrayList<>();
        List<RowId> deletedIds = new ArrayList<>();
        entries.forEach((id, entry) -> entry.ifPresentOrElse(
                present -> (lockedIds.contains(id) ? updates : inserts).add(toRow(present)),
                () -> deletedIds.add(toRowId(id))));
        session.deleteRows(TABLE, deletedIds);
        session.writeRows(TABLE, TableDefinition.WriteMode.INSERT, inserts);
        session.writeRows(TABLE, TableDefinition.WriteMode.PUT, updates);
    }

    /** Returns the open reservations that are overdue at {@code now}, or whose owner is not in {@code liveNodeIds} unless that is null. */
    static List<ReservationEntry> findDue(
            SqlSession session, long now, @Nullable List<Long> liveNodeIds, int maxCount) {
        String orphanCondition = liveNodeIds == null
                ? ""
                : Stream.concat(Stream.of(NO_OWNER), liveNodeIds.stream())
                        .map(String::valueOf)
                        .collect(Collectors.joining(", ", " OR owner NOT IN (", ")"));
        return session.queueQuery(
                        "SELECT body FROM agent_quota_reservations WHERE is_open = 1 AND (deadline <= ?"
                                + orphanCondition + ") ORDER BY is_open, deadline LIMIT " + maxCount,
                        ReservationTable::readEntry,
                        now)
                .get();
    }

    static List<ReservationEntry> findDetached(SqlSession session, String responseId) {
        return session.queueQuery(
                        "SELECT body FROM agent_quota_reservations WHERE response_id = ?",
                        ReservationTable::readEntry,
                        RowId.of(responseId))
                .get();
    }

    static void anonymizeKeys(SqlSession session, String quota, KeySelector selector) {
        List<ReservationId> ids = new ArrayList<>();
        session.streamQuery(
                "SELECT body FROM agent_quota_reservations", List.of(), ReservationTable::readEntry, entry -> {
                    if (entry.anonymize(quota, selector) != null) {
                        ids.add(entry.id());
                    }
                });
        session.writeRows(
                TABLE,
                TableDefinition.WriteMode.PUT,
                lockEntries(session, ids).get().stream()
                        .<List<?>>map(entry -> toRow(requireNonNullElse(entry.anonymize(quota, selector), entry)))
                        .toList());
    }

    /** Deletes one chunk of the tombstones whose deadline has passed, and returns the row count. */
    static int deleteExpiredTombstones(SqlSession session, long now) {
        List<RowId> ids = session.queueQuery(
                        "SELECT id FROM agent_quota_reservations WHERE is_open = 0 AND deadline <= ?"
                                + ExpiredRowSweeper.CHUNK_LOCK_CLAUSE,
                        row -> SqlSession.readId(row, 1),
                        now)
                .get();
        session.deleteRows(TABLE, ids);
        return ids.size();
    }

    private static List<?> toRow(ReservationEntry entry) {
        String responseId = entry.responseId();
        byte[] body = new BinaryWriter(entry.encoded().length + 128)
                .writeLong(entry.id().nodeId())
                .writeLong(entry.id().sequence())
                .writeLong(entry.revision())
                .writeLong(STATUSES.indexOf(entry.status()))
                .writeBytes(entry.encoded())
                .writeList(entry.receipts(), ReservationTable::writeReceipt)
                .writeLong(entry.admittedAt())
                .writeLong(entry.deadline())
                .writeNullableString(responseId)
                .writeList(
                        entry.creditPayments(),
                        (payment, out) -> out.writeString(payment.quota())
                                .writeString(payment.unit())
                                .writeDecimal(payment.amount()))
                .toByteArray();
        return Arrays.asList(
                toRowId(entry.id()),
                entry.status().isOpen() ? 1L : 0L,
                responseId == null ? entry.id().nodeId() : NO_OWNER,
                entry.deadline(),
                responseId == null ? null : RowId.of(responseId),
                body);
    }

    private static void writeReceipt(ChargeReceipt receipt, BinaryWriter out) {
        CreditBalance.CreditReservation credit = receipt.creditReservation();
        out.writeLong(receipt.itemIndex())
                .writeLong(receipt.limitIndex())
                .writeLong(receipt.generationId())
                .writeLong(receipt.reservationId())
                .writeBoolean(credit != null);
        if (credit != null) {
            out.writeDouble(credit.held());
        }
    }

    private static ReservationEntry readEntry(ResultSet row) throws SQLException {
        BinaryReader in = new BinaryReader(row.getBytes(1));
        return new ReservationEntry(
                new ReservationId(in.readLong(), in.readLong()),
                in.readLong(),
                STATUSES.get(in.readInt()),
                in.readBytes(),
                in.readList(_ -> new ChargeReceipt(
                        in.readInt(),
                        in.readInt(),
                        in.readLong(),
                        in.readLong(),
                        in.readBoolean() ? new CreditBalance.CreditReservation(in.readDouble()) : null)),
                in.readLong(),
                in.readLong(),
                in.readNullableString(),
                in.readList(
                        _ -> new ReservationEntry.CreditPayment(in.readString(), in.readString(), in.readDecimal())));
    }
}
