package dev.agentquota.store.remote.pipeline;

import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.remote.protocol.OperationResult;
import dev.agentquota.store.remote.protocol.StoreOperation;
import dev.agentquota.store.remote.reservation.KeyReset;
import dev.agentquota.store.usage.KeyId;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The records and settlements of a call that has no reservation. */
final class PendingRecords extends PendingCommit {
    private final List<StoreOperation.Settle> settlements;
    private final List<StoredRecord> records;
    private StoreOperation.Commit commit;

    /** Null until the commit is first applied. */
    private @Nullable CreditDraws originalDraws;

    PendingRecords(List<StoreOperation.Settle> settlements, List<StoredRecord> records) {
        this.settlements = settlements;
        this.records = records;
        this.commit = new StoreOperation.Commit(null, List.copyOf(settlements), records);
    }

    @Override
    public void addOperations(PendingBatch batch) {
        batch.addOperation(commit);
    }

    @Override
    public void readResults(ReplyReader reply) {
        OperationResult.Committed committed = (OperationResult.Committed) reply.readNext();
        if (originalDraws == null) {
            originalDraws = CreditDraws.of(commit, committed);
        }
        onCommitted(commit, committed, reply);
    }

    @Override
    public List<PendingWork> getRetryOperations(boolean isDataLost) {
        return List.of(isDataLost ? prepareReplay(List.of()) : this);
    }

    @Override
    boolean hasLoggedRefunds() {
        return true;
    }

    @Override
    public ReplayLog.Phase getPhase() {
        return ReplayLog.Phase.CHARGES;
    }

    @Override
    public Stream<KeyId> streamKeys() {
        return Stream.concat(settlements.stream().map(settlement -> KeyId.of(settlement.item())), streamKeys(records));
    }

    /** Omits refunds, because the store may also have lost the estimates. */
    @Override
    public PendingWork prepareReplay(List<KeyReset> laterResets) {
        commit = new StoreOperation.Commit(
                null,
                settlements.stream()
                        .filter(settlement -> !KeyReset.anyMatches(laterResets, settlement.item()))
                        .<StoreOperation.LimitUpdate>map(StoreOperation.Settle::withoutRefund)
                        .toList(),
                KeyReset.anonymizeErased(laterResets, records));
        if (originalDraws != null) {
            commit = originalDraws.applyToResetKeys(originalDraws.applyToSettlements(commit, laterResets), laterResets);
        }
        return this;
    }

    @Override
    public Stream<String> describeSpend() {
        return describeRecords(commit.records());
    }
}
