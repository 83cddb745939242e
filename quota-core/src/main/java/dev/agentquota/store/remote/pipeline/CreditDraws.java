package dev.agentquota.store.remote.pipeline;

import dev.agentquota.limit.CreditBalance.CreditDraw;
import dev.agentquota.limit.ExactAmounts;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.remote.cache.UsageId;
import dev.agentquota.store.remote.protocol.OperationResult;
import dev.agentquota.store.remote.protocol.StoreOperation;
import dev.agentquota.store.remote.reservation.KeyReset;
import java.util.ArrayList;
import java.util.List;

/**
 * What a commit drew from credit when it was first applied. A replay repeats these draws, because the store would compute others after a
 * plan change, or when the writes of several nodes arrive in another order.
 */
final class CreditDraws {
    static final CreditDraws NONE = new CreditDraws(List.of());

    private record Entry(StoreOperation.LimitUpdate update, CreditDraw draw) {}

    private final List<Entry> entries;

    private CreditDraws(List<Entry> entries) {
        this.entries = entries;
    }

    static CreditDraws of(StoreOperation.Commit commit, OperationResult.Committed committed) {
        List<Entry> entries = new ArrayList<>(0);
        for (int i = 0; i < commit.updates().size(); i++) {
            CreditDraw draw = committed.updates().get(i).creditDraw();
            if (!draw.isZero()) {
                entries.add(new Entry(commit.updates().get(i), draw));
            }
        }
        return entries.isEmpty() ? NONE : new CreditDraws(entries);
    }

    /** Returns {@code replay} with each settlement that may use credit bound to its original draw. */
    StoreOperation.Commit applyToSettlements(StoreOperation.Commit replay, List<KeyReset> laterResets) {
        List<StoreOperation.LimitUpdate> updates = replay.updates().stream()
                .map(update -> update instanceof StoreOperation.Settle settle
                                && settle.item()
                                        .usesCredit(settle.item().limits().get(settle.limitIndex()))
                                && !KeyReset.anyMatches(laterResets, settle.item())
                        ? bindToDraw(settle)
                        : update)
                .toList();
        return new StoreOperation.Commit(replay.reservationChange(), updates, replay.records());
    }

    private StoreOperation.LimitUpdate bindToDraw(StoreOperation.Settle settle) {
        CreditDraw draw = findDraw(settle.item(), settle.limitIndex());
        double budgetCost =
                ExactAmounts.fromCost(settle.actual()).subtract(draw.paid()).doubleValue();
        return new StoreOperation.ReplaySettle(settle.withActual(budgetCost), draw);
    }

    CreditDraw findDraw(ClaimItem item, int limitIndex) {
        return entries.stream()
                .filter(entry -> entry.update.limitIndex() == limitIndex
                        && UsageId.of(entry.update.item()).equals(UsageId.of(item)))
                .map(Entry::draw)
                .findFirst()
                .orElse(CreditDraw.NONE);
    }

    /** Adds the draws of keys that were reset since, as a reset restores no credit. Those of an erased key only appear in the records. */
    StoreOperation.Commit applyToResetKeys(StoreOperation.Commit replay, List<KeyReset> laterResets) {
        List<StoreOperation.LimitUpdate> updates = new ArrayList<>(replay.updates());
        List<StoredRecord> records = replay.records();
        for (Entry entry : entries) {
            ClaimItem item = entry.update.item();
            if (KeyReset.isErased(laterResets, item)) {
                records = entry.update.addCreditPaid(records, entry.draw.paid());
            } else if (KeyReset.anyMatches(laterResets, item)) {
                updates.add(StoreOperation.ReplaySettle.ofBalanceChange(item, entry.update.limitIndex(), entry.draw));
            }
        }
        return new StoreOperation.Commit(replay.reservationChange(), updates, records);
    }
}
