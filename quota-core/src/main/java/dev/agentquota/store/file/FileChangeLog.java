package dev.agentquota.store.file;

import static java.util.Objects.requireNonNull;

import dev.agentquota.limit.Limit;
import dev.agentquota.store.BinaryWriter;
import dev.agentquota.store.ReservationId;
import dev.agentquota.store.StoreHost;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.local.ChangeFeed;
import dev.agentquota.store.local.ChangeListener;
import dev.agentquota.store.local.LocalReservation;
import dev.agentquota.store.local.LocalStore;
import dev.agentquota.store.local.StateId;
import dev.agentquota.store.usage.KeyState;
import dev.agentquota.store.usage.SectionBuffer;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * Persists the changes made in memory. Those made under one acquisition of the lock of the {@link ChangeFeed} are a
 * transaction, which is appended to the {@link WriteAheadLog} before that lock is released.
 *
 * <p>Transactions are committed to the data file in groups, each cut under the same lock, so the file always has the
 * balances, reservations, records and totals of one instant. At a low rate each call waits for its commit. At a high rate
 * calls go on while the groups are written behind them, and wait only when the backlog exceeds its bounds.
 */
final class FileChangeLog implements ChangeListener {

    static final CompletableFuture<Void> COMPLETED = CompletableFuture.completedFuture(null);

    /** No call returns while a change has been uncommitted for longer than this, which bounds the loss in a power failure. */
    static final long MAX_BACKLOG_NANOS = TimeUnit.SECONDS.toNanos(1);

    private static final long COMMIT_DELAY_MILLIS = 100;

    /** The transactions since the previous cut, and the log segments that have them. The cut encodes the states and reservations. */
    private static final class PendingGroup {
        final long startNanos = System.nanoTime();
        final ChangeGroup changes = new ChangeGroup();
        final Set<StateId> states = new HashSet<>();
        final Map<ReservationId, LocalReservation> reservations = new HashMap<>();
        final List<ByteBuffer> segments = new ArrayList<>();
    }

    private record CutGroup(PendingGroup group, WriteAheadLog.Checkpoint checkpoint) {}

    private final LocalStore memoryStore;
    private final StoreHost host;
    private final FileCommitWriter writer;
    private final FileLedger ledger;
    private final WriteRateTracker writeRateTracker = new WriteRateTracker();

    // Guarded by the feed's lock.
    private final Set<ReservationId> persistedReservations = new HashSet<>();
    private final Map<String, Long> resetCountByQuota = new HashMap<>();
    private final List<StateId> changedStates = new ArrayList<>();
    private final List<LocalReservation> changedReservations = new ArrayList<>();
    private final BinaryWriter logEntry = new BinaryWriter(1024);
    private final BinaryWriter reservationBuffer = new BinaryWriter(512);
    private final SectionBuffer stateBuffer = new SectionBuffer();
    private @Nullable WriteAheadLog log;
    private volatile @Nullable PendingGroup pending;
    private volatile boolean isGroupFull;

    /** The sequence number of the last transaction that the log had no space for. */
    private volatile long unloggedSequence;

    // Written only by the writer thread.
    private final List<CutGroup> stagedGroups = new ArrayList<>();
    private @Nullable CutGroup unstagedGroup;
    private volatile long committedSequence;

    /** The start of the oldest group that has been cut and not committed, or null. */
    private volatile @Nullable Long uncommittedSinceNanos;

    private volatile boolean stopping;

    FileChangeLog(LocalStore memoryStore, StoreHost host, FileCommitWriter writer, FileLedger ledger) {
        this.memoryStore = memoryStore;
        this.host = host;
        this.writer = writer;
        this.ledger = ledger;
    }

    /** Commits the transactions that the previous process only logged, and starts a new log. Runs before any change is reported. */
    void recoverLog(RecordBuffer records, Path directory, long startCount) {
        WriteAheadLog.Checkpoint checkpoint = WriteAheadLog.Checkpoint.read(records);
        ChangeGroup recovered = new ChangeGroup();
        try {
            if (checkpoint != null) {
                WriteAheadLog.readEntries(directory, checkpoint, entry -> {
                    recovered.addEntry(entry);
                    if (recovered.isFull(0)) {
                        stageRecovered(recovered, records);
                    }
                });
            }
        } catch (IOException e) {
            throw writer.translateError(e);
        }
        stageRecovered(recovered, records);
        log = new WriteAheadLog(directory, startCount);
        log.getCheckpoint().write(records);
        records.commit();
        WriteAheadLog.deleteFiles(directory);
        records.findDistinctParts(RecordNames.of(RecordNames.RESET_COUNT), 0)
                .forEach(quota -> resetCountByQuota.put(quota, ResetCounts.readCount(records, quota)));
    }

    private void stageRecovered(ChangeGroup recovered, RecordBuffer records) {
        long now = host.getNowMicros();
        recovered.states.replaceAll((_, logged) -> encodeUnlessExpired(KeyState.decode(logged, now), now));
        recovered.drainTo(records, ledger);
    }

    private PendingGroup getPendingGroup() {
        PendingGroup group = pending;
        if (group == null) {
            group = new PendingGroup();
            pending = group;
            writer.scheduleCommit(COMMIT_DELAY_MILLIS, () -> pending != null && !stopping);
        }
        return group;
    }

    @Override
    public boolean isPersistent() {
        return true;
    }

    @Override
    public void onRecordAppended(StoredRecord record) {
        getPendingGroup().changes.addRecord(record);
        ChangeGroup.encodeRecord(record, logEntry);
    }

    @Override
    public void onStateChanged(StateId id) {
        changedStates.add(id);
    }

    @Override
    public void onReservationChanged(LocalReservation reservation) {
        changedReservations.add(reservation);
    }

    /** Registers a reservation that is in the file. The caller holds the feed's lock. */
    void markPersisted(ReservationId id) {
        persistedReservations.add(id);
    }

    @Override
    public void onQuotaReset(String quota) {
        putValue(ResetCounts.toName(quota), ResetCounts.encodeCount(resetCountByQuota.merge(quota, 1L, Long::sum)));
    }

    /** Returns how many times all usage of a quota has been reset. The caller holds the feed's lock. */
    long getResetCount(String quota) {
        return resetCountByQuota.getOrDefault(quota, 0L);
    }

    @Override
    public void onAlertChanged(String alertId, byte @Nullable [] encodedAlert) {
        putValue(
                RecordNames.of(RecordNames.ALERT, alertId),
                Objects.requireNonNullElse(encodedAlert, ChangeGroup.DELETED));
    }

    /** Adds a record of the file to the current transaction. The caller holds the feed's lock. */
    void putValue(String name, byte[] value) {
        getPendingGroup().changes.values.put(name, value);
        ChangeGroup.encodeValue(name, value, logEntry);
    }

    @Override
    public void onTransactionEnd() {
        if (logEntry.size() == 0 && changedStates.isEmpty() && changedReservations.isEmpty()) {
            return;
        }
        PendingGroup group = getPendingGroup();
        changedStates.forEach(id -> addState(id, group));
        changedReservations.forEach(reservation -> addReservation(reservation, group));
        changedStates.clear();
        changedReservations.clear();
        if (!stopping && !requireNonNull(log).tryAppend(logEntry.getArray(), logEntry.size(), group.segments)) {
            unloggedSequence = log.getCheckpoint().sequence();
        }
        logEntry.clear();
        if (group.changes.isFull(group.states.size())) {
            isGroupFull = true;
        }
    }

    private void addState(StateId id, PendingGroup group) {
        group.states.add(id);
        // The expiry time costs as much as the rest, so recovery computes it.
        ChangeGroup.encodeState(id, readState(id, state -> state.encode(Limit.FOREVER, stateBuffer)), logEntry);
    }

    private byte[] readState(StateId id, Function<KeyState, byte[]> encoder) {
        return memoryStore.getBalances().inspectState(id, (states, tier) -> {
            KeyState state = KeyState.of(id.scope(), states, tier);
            state.setResetCount(getResetCount(id.quota()));
            return encoder.apply(state);
        });
    }

    private static byte[] encodeUnlessExpired(KeyState state, long now) {
        byte[] bytes = state.encode(now);
        return KeyState.readExpiryTime(bytes) > now ? bytes : ChangeGroup.DELETED;
    }

    private void addReservation(LocalReservation reservation, PendingGroup group) {
        ReservationId id = reservation.getId();
        if (reservation.isOpen() || persistedReservations.contains(id)) {
            group.reservations.put(id, reservation);
        } else {
            group.reservations.remove(id);
        }
        ChangeGroup.encodeReservation(id, encodeReservation(reservation), logEntry);
    }

    /** The result is empty unless the reservation is open, and valid until the next call. */
    private BinaryWriter encodeReservation(LocalReservation reservation) {
        return reservation.isOpen() ? reservation.encode(reservationBuffer.clear()) : reservationBuffer.clear();
    }

    /** Errors are left to the writer, which logs them and retries. */
    @Override
    public void afterSettlement(boolean changedBudget) {
        CompletableFuture<Void> commit = getCommitToAwait(changedBudget);
        if (!commit.isDone() && (stopping || !host.isOnEventLoop())) {
            commit.exceptionally(_ -> null).join();
        }
    }

    /** Returns the commit that the caller of a change must wait for, which is complete if it need not wait. */
    CompletableFuture<Void> getCommitToAwait(boolean changedBudget) {
        boolean mustWait = (changedBudget && writeRateTracker.recordAndCheckLowRate(host.getNowMicros()))
                || stopping
                || isBacklogFull();
        return mustWait && (pending != null || uncommittedSinceNanos != null) ? writer.requestCommit() : COMPLETED;
    }

    private boolean isBacklogFull() {
        PendingGroup group = pending;
        Long cutGroupStart = uncommittedSinceNanos;
        long nowNanos = System.nanoTime();
        return isGroupFull
                || unloggedSequence > committedSequence
                || (cutGroupStart != null && nowNanos - cutGroupStart > MAX_BACKLOG_NANOS)
                || (group != null && nowNanos - group.startNanos > MAX_BACKLOG_NANOS);
    }

    /** Makes every later change wait for its commit, and not use the log. */
    void stop() {
        memoryStore.getFeed().runLocked(() -> stopping = true);
    }

    /** Stages all changes made so far. Runs on the writer thread, and is safe to retry. */
    void writeChanges(RecordBuffer records) {
        stageCutGroup(records);
        if (pending != null) {
            unstagedGroup = memoryStore.getFeed().callLocked(this::cutPendingGroup);
            stageCutGroup(records);
        }
    }

    /** Runs on the writer thread after each successful commit. */
    void onCommit() {
        for (CutGroup cut : stagedGroups) {
            cut.group.segments.forEach(requireNonNull(log)::releaseSegment);
            committedSequence = cut.checkpoint.sequence();
        }
        stagedGroups.clear();
        uncommittedSinceNanos = null;
    }

    private void stageCutGroup(RecordBuffer records) {
        CutGroup cut = unstagedGroup;
        if (cut != null) {
            cut.group.changes.drainTo(records, ledger);
            cut.checkpoint.write(records);
            stagedGroups.add(cut);
            unstagedGroup = null;
        }
    }

    private CutGroup cutPendingGroup() {
        PendingGroup group = requireNonNull(pending);
        long now = host.getNowMicros();
        group.states.forEach(id ->
                group.changes.states.put(id, readState(id, state -> encodeUnlessExpired(state, now))));
        group.reservations.forEach((id, reservation) -> {
            group.changes.reservations.put(id, encodeReservation(reservation).toByteArray());
            if (reservation.isOpen()) {
                persistedReservations.add(id);
            } else {
                persistedReservations.remove(id);
            }
        });
        if (uncommittedSinceNanos == null) {
            uncommittedSinceNanos = group.startNanos;
        }
        pending = null;
        isGroupFull = false;
        return new CutGroup(group, requireNonNull(log).getCheckpoint());
    }
}
