package dev.agentquota.store.jdbc;

import dev.agentquota.store.KeySelector;
import dev.agentquota.store.remote.protocol.StoreBackend;
import dev.agentquota.store.rows.ClusterWaitQueue;
import dev.agentquota.store.usage.KeyId;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.OptionalLong;
import java.util.Set;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;

/**
 * Notifies other nodes of freed capacity, resets and shared entry changes through a table. Confined to the {@link
 * TransactionExecutor} thread.
 *
 * <p>A node polls for its signals ten times a second. While it has waiting calls it polls more often: soon after each
 * denial, and then with backoff. Unlike {@code LISTEN}, this needs no second connection or specific driver, and works
 * through a connection pooler.
 */
final class SignalChannel {
    static final TableDefinition TABLE =
            TableDefinition.of("agent_quota_signals", "id", "node kind quota quota_key keep_until", "");

    private static final long RETENTION_MICROS = TimeUnit.MINUTES.toMicros(1);
    private static final long MIN_POLL_INTERVAL_NANOS = TimeUnit.MILLISECONDS.toNanos(1);
    private static final long MAX_ACTIVE_POLL_INTERVAL_NANOS = TimeUnit.MILLISECONDS.toNanos(20);
    private static final long IDLE_POLL_INTERVAL_NANOS = TimeUnit.MILLISECONDS.toNanos(100);
    private static final long REGISTRATION_TTL_NANOS =
            TimeUnit.MICROSECONDS.toNanos(ClusterWaitQueue.REGISTRATION_TTL_MICROS);

    private static final String KEY_FREED = "key freed";
    private static final String TOTAL_FREED = "total freed";
    private static final String KEY_RESET = "key reset";
    private static final String QUOTA_RESET = "quota reset";
    private static final String KEY_ERASED = "key erased";
    private static final String KEY_AND_SUBKEYS_ERASED = "key and subkeys erased";
    private static final String SHARED_ENTRIES_CHANGED = "notices";

    private record Signal(String kind, String quota, String key) {
        static Signal of(KeyId keyId, String keyKind, String totalKind) {
            String key = keyId.key();
            return key == null ? new Signal(totalKind, keyId.quota(), "") : new Signal(keyKind, keyId.quota(), key);
        }
    }

    private final long nodeId;
    private final TransactionExecutor transactionExecutor;
    private final StoreBackend.Listener listener;
    private long lastDenialNanos = System.nanoTime() - REGISTRATION_TTL_NANOS;

    /** The time of the next poll, or empty if none is scheduled. Scheduling an earlier poll replaces it. */
    private OptionalLong nextPollNanos = OptionalLong.empty();

    SignalChannel(long nodeId, TransactionExecutor transactionExecutor, StoreBackend.Listener listener) {
        this.nodeId = nodeId;
        this.transactionExecutor = transactionExecutor;
        this.listener = listener;
    }

    void sendCapacityFreed(SqlSession session, Map<Long, Set<KeyId>> keysByNodeId) {
        if (!keysByNodeId.isEmpty()) {
            long now = session.queryTime().getAsLong();
            List<List<?>> rows = new ArrayList<>();
            keysByNodeId.forEach((otherNodeId, keys) ->
                    keys.forEach(key -> rows.add(createRow(otherNodeId, Signal.of(key, KEY_FREED, TOTAL_FREED), now))));
            session.writeRows(TABLE, TableDefinition.WriteMode.INSERT, rows);
        }
    }

    void sendReset(SqlSession session, KeyId key) {
        sendToAll(session, Signal.of(key, KEY_RESET, QUOTA_RESET));
    }

    void sendErased(SqlSession session, String quota, KeySelector selector) {
        sendToAll(
                session,
                new Signal(selector.includesSubkeys() ? KEY_AND_SUBKEYS_ERASED : KEY_ERASED, quota, selector.key()));
    }

    void sendSharedEntriesChanged(SqlSession session) {
        sendToAll(session, new Signal(SHARED_ENTRIES_CHANGED, "", ""));
    }

    private void sendToAll(SqlSession session, Signal signal) {
        long now = session.queryTime().getAsLong();
        session.writeRows(
                TABLE,
                TableDefinition.WriteMode.INSERT,
                MembershipTable.queryLiveNodes(session, now).get().stream()
                        .filter(otherNodeId -> otherNodeId != nodeId)
                        .<List<?>>map(otherNodeId -> createRow(otherNodeId, signal, now))
                        .toList());
    }

    private static List<?> createRow(long recipientNodeId, Signal signal, long now) {
        return List.of(
                new RowId(recipientNodeId, ThreadLocalRandom.current().nextLong()),
                recipientNodeId,
                signal.kind,
                signal.quota,
                signal.key,
                now + RETENTION_MICROS);
    }

    /** Shortens the poll interval, because a call has just started waiting on this node. */
    void startFastPolling() {
        lastDenialNanos = System.nanoTime();
        schedulePoll();
    }

    /** Schedules the next poll. Polling continues while there is a connection. */
    void schedulePoll() {
        long now = System.nanoTime();
        long nanosSinceDenial = now - lastDenialNanos;
        long delayNanos = nanosSinceDenial > REGISTRATION_TTL_NANOS
                ? IDLE_POLL_INTERVAL_NANOS
                : Math.max(MIN_POLL_INTERVAL_NANOS, Math.min(MAX_ACTIVE_POLL_INTERVAL_NANOS, nanosSinceDenial / 2));
        if (transactionExecutor.isConnected()
                && (nextPollNanos.isEmpty() || nextPollNanos.getAsLong() - now > delayNanos)) {
            OptionalLong scheduledNanos = OptionalLong.of(now + delayNanos);
            nextPollNanos = scheduledNanos;
            transactionExecutor.scheduleTask(delayNanos, () -> {
                if (nextPollNanos.equals(scheduledNanos)) {
                    pollSignals();
                }
            });
        }
    }

    @SuppressWarnings("FutureReturnValueIgnored") // after a failure, waiting calls still retry on their own timers
    private void pollSignals() {
        transactionExecutor
                .submitTransaction(TransactionExecutor.Idempotency.IDEMPOTENT, this::consumeSignals)
                .whenComplete((signals, failure) -> {
                    nextPollNanos = OptionalLong.empty();
                    schedulePoll();
                    if (signals != null) {
                        signals.forEach(this::dispatchSignal);
                    }
                });
    }

    private Set<Signal> consumeSignals(SqlSession session) {
        List<Map.Entry<RowId, Signal>> rows = session.queueQuery(
                        "SELECT id, kind, quota, quota_key FROM agent_quota_signals WHERE node = ?",
                        row -> Map.entry(
                                SqlSession.readId(row, 1),
                                new Signal(
                                        SqlSession.readText(row, 2),
                                        SqlSession.readText(row, 3),
                                        SqlSession.readText(row, 4))),
                        nodeId)
                .get();
        session.deleteRows(TABLE, rows.stream().map(Map.Entry::getKey).toList());
        return rows.stream().map(Map.Entry::getValue).collect(Collectors.toSet());
    }

    private void dispatchSignal(Signal signal) {
        switch (signal.kind) {
            case KEY_FREED -> listener.onCapacityFreed(signal.quota, signal.key);
            case TOTAL_FREED -> listener.onCapacityFreed(signal.quota, null);
            case KEY_RESET -> listener.onReset(signal.quota, signal.key);
            case QUOTA_RESET -> listener.onReset(signal.quota, null);
            case KEY_ERASED -> listener.onErased(signal.quota, new KeySelector(signal.key, false));
            case KEY_AND_SUBKEYS_ERASED -> listener.onErased(signal.quota, new KeySelector(signal.key, true));
            case SHARED_ENTRIES_CHANGED -> listener.onClusterChanged();
            default -> throw new IllegalStateException("Unknown signal kind=" + signal.kind);
        }
    }
}
