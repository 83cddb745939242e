package dev.agentquota.store.jdbc;

import static java.util.Objects.requireNonNull;

import dev.agentquota.limit.Limit;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.rows.ClusterWaitQueue;
import dev.agentquota.store.rows.KeyStateRow;
import dev.agentquota.store.usage.KeyId;
import dev.agentquota.store.usage.KeyState;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The usage rows of one transaction. Existing rows are locked together in id order. New rows are inserted, so
 * if two nodes create the same row, one gets a conflict and retries its transaction.
 */
final class UsageRows {
    static final TableDefinition TABLE = TableDefinition.of(
            "agent_quota_usage", "id", "quota_id quota quota_key", "tier_id tier fresh_at keep_until state waiters");

    private static final long RETENTION_GRANULARITY_MICROS = TimeUnit.SECONDS.toMicros(2);
    private static final byte[] NO_WAITERS = {};

    @SuppressWarnings("ArrayRecordComponent") // never changed or compared
    private record StoredRow(RowId id, KeyStateRow row, byte[] waiters, boolean isCounted) {}

    private final SqlSession session;
    private final TierKeyCounter tierKeyCounter;

    private final Map<KeyId, RowId> ids = new HashMap<>();
    private Supplier<List<StoredRow>> lockQuery = List::of;
    private @Nullable Map<RowId, StoredRow> lockedRows;

    UsageRows(SqlSession session, Supplier<Stream<ClaimItem>> claimItems, TierKeyCounter.CountCache recentCounts) {
        this.session = session;

        tierKeyCounter = new TierKeyCounter(session, claimItems, recentCounts, this::streamLockedTierIds);
    }

    /** Rounds {@code time} up, so that most updates do not change the {@code keep_until} index. */
    static long roundUpRetention(long time) {
        return time >= Limit.FOREVER ? time : (time / RETENTION_GRANULARITY_MICROS + 1) * RETENTION_GRANULARITY_MICROS;
    }

    /** Queues a query that locks the rows of {@code keys} and all rows of {@code resetQuotas}. */
    void lockRows(Collection<KeyId> keys, Set<String> resetQuotas) {
        keys.forEach(key -> ids.put(key, RowId.of(key)));
        for (String quota : resetQuotas) {
            session.streamQuery(
                    "SELECT quota_key FROM agent_quota_usage WHERE quota_id = ? AND tier_id IS NOT NULL",
                    List.of(RowId.of(quota)),
                    row -> new KeyId(quota, SqlSession.readText(row, 1)),
                    key -> ids.put(key, RowId.of(key)));
        }
        lockQuery = session.queryByIds(
                "SELECT id, state, tier, fresh_at, waiters, tier_id FROM agent_quota_usage WHERE ",
                ids.values().stream().sorted().toList(),
                " ORDER BY id FOR UPDATE",
                UsageRows::readRow);
    }

    private static StoredRow readRow(ResultSet row) throws SQLException {
        return new StoredRow(
                SqlSession.readId(row, 1),
                new KeyStateRow(row.getBytes(2), SqlSession.readText(row, 3), row.getLong(4)),
                row.getBytes(5),
                row.getBytes(6) != null);
    }

    private @Nullable StoredRow findStoredRow(KeyId key) {
        if (lockedRows == null) {
            lockedRows = lockQuery.get().stream().collect(Collectors.toMap(StoredRow::id, stored -> stored));
        }
        return lockedRows.get(requireNonNull(ids.get(key)));
    }

    @Nullable
    KeyStateRow getRow(KeyId key) {
        StoredRow stored = findStoredRow(key);
        return stored == null ? null : stored.row;
    }

    byte[] getWaiters(KeyId key) {
        StoredRow stored = findStoredRow(key);
        return stored == null ? NO_WAITERS : stored.waiters;
    }

    List<KeyId> getLockedKeys(String quota) {
        return ids.keySet().stream()
                .filter(key -> key.key() != null && key.quota().equals(quota))
                .toList();
    }

    int countLiveKeys(String quota, String tier, long now) {
        return tierKeyCounter.countLiveKeys(quota, tier, now);
    }

    private Stream<RowId> streamLockedTierIds() {
        return ids.keySet().stream().flatMap(key -> {
            KeyStateRow row = getRow(key);
            return row == null || key.key() == null ? Stream.empty() : Stream.of(RowId.of(key.quota(), row.tier()));
        });
    }

    /** Queues the writes. Expired rows are left for {@link ExpiredRowSweeper} to delete. */
    void writeRows(Map<KeyId, KeyStateRow> changedRows, Function<KeyId, byte[]> waitersEncoder, long now) {
        SortedMap<RowId, List<?>> inserts = new TreeMap<>();
        SortedMap<RowId, List<?>> updates = new TreeMap<>();

        changedRows.forEach((key, row) -> {
            StoredRow previous = findStoredRow(key);
            byte[] waiters = waitersEncoder.apply(key);
            long retainUntil = waiters.length == 0
                    ? row.activeUntil()
                    : Math.max(row.activeUntil(), now + ClusterWaitQueue.REGISTRATION_TTL_MICROS);
            if (previous == null
                    ? Math.max(retainUntil, row.getExpiryTime()) <= now
                    : isUnchanged(previous, row, waiters)) {
                return;
            }
            RowId id = requireNonNull(ids.get(key));
            RowId tier = key.key() == null
                    ? null
                    : tierKeyCounter.moveKey(
                            key.quota(),
                            previous == null || !previous.isCounted ? null : previous.row.tier(),
                            row.tier());
            (previous == null ? inserts : updates)
                    .put(
                            id,
                            Arrays.asList(
                                    id,
                                    session.getQuotaId(key.quota()),
                                    key.quota(),
                                    Objects.requireNonNullElse(key.key(), ""),
                                    tier,
                                    row.tier(),
                                    row.activeUntil(),
                                    roundUpRetention(retainUntil),
                                    row.state(),
                                    waiters));
        });
        // Lock order on every node: existing rows, then tier counts, then new rows.
        tierKeyCounter.writeDeltas();
        session.writeRows(TABLE, TableDefinition.WriteMode.INSERT, List.copyOf(inserts.values()));
        session.writeRows(TABLE, TableDefinition.WriteMode.PUT, List.copyOf(updates.values()));
    }

    private static boolean isUnchanged(StoredRow previous, KeyStateRow row, byte[] waiters) {
        return Arrays.equals(previous.row.state(), row.state()) && Arrays.equals(previous.waiters, waiters);
    }

    /** Locks the rows of {@code keys}, and applies {@code change} to the state of each, which is empty if there is no row. */
    static void updateStates(SqlSession session, Collection<KeyId> keys, long now, BiConsumer<KeyId, KeyState> change) {
        UsageRows rows = new UsageRows(session, Stream::empty, new TierKeyCounter.CountCache());
        rows.lockRows(keys, Set.of());
        Map<KeyId, KeyStateRow> changedRows = new HashMap<>();
        for (KeyId key : keys) {
            KeyStateRow row = rows.getRow(key);
            KeyState state = row == null ? new KeyState() : KeyState.decode(row.state(), now);
            change.accept(key, state);
            changedRows.put(key, KeyStateRow.of(state, now));
        }
        rows.writeRows(changedRows, rows::getWaiters, now);
    }

    /** Queues the deletion of the locked rows. */
    void deleteLockedRows() {
        for (KeyId key : ids.keySet()) {
            StoredRow stored = findStoredRow(key);
            if (stored != null && stored.isCounted) {
                tierKeyCounter.removeKey(key.quota(), stored.row.tier());
            }
        }
        tierKeyCounter.writeDeltas();
        session.deleteRows(TABLE, ids.values());
    }

    /** Reads the key from a row whose first columns are {@code id, quota, quota_key}. */
    static KeyId readKey(ResultSet row) throws SQLException {
        String quota = SqlSession.readText(row, 2);
        return new KeyId(quota, SqlSession.readId(row, 1).equals(RowId.of(quota)) ? null : SqlSession.readText(row, 3));
    }
}
