package dev.agentquota.store;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Keeps each quota's records and totals. The totals are {@link LedgerTotal#forEachTotal} of every record that was ever
 * appended. Records are trimmed oldest first by {@link StoreHost#getRecordRetention} and {@link
 * StoreHost#getMaxRecords}, except those of credits. A {@code scope} identifies the quota and its shard.
 */
public interface LedgerStore {
    /**
     * Runs the settlement of a grant that has no reservation, and appends the records in the same write. Never blocks
     * on the network; a failed write is retried.
     */
    void recordUsage(UsageScope scope, List<StoredRecord> records, Runnable settlement);

    /**
     * Passes totals to {@code consumer} in any order, including all that this node has recorded. Blocks.
     *
     * @throws IllegalStateException if the store is unreachable
     */
    void readTotals(TotalsQuery query, Consumer<LedgerTotal> consumer);

    /**
     * Returns records in commit order or its reverse, including all that this node has recorded. A query for a key reads
     * no other key's records. Blocks.
     *
     * @throws IllegalArgumentException as {@link RecordCursor#resolveStart} does
     * @throws IllegalStateException if the store is unreachable
     */
    RecordPage listRecords(RecordQuery query);

    /**
     * Unless its {@link IdempotencyEntry} exists, adds the signed amount of a credit record to the item's key, and stores
     * the record and that entry, in one durable write. Ignores {@code max-keys}. Fails if the store is unreachable.
     */
    CompletableFuture<WriteResult> applyCredit(ClaimItem item, StoredRecord credit);

    /**
     * Like {@link #applyCredit}, for a correction of the current period's spend. Each amount of the record applies to
     * every budget of its unit in {@code items}: the key's item, then the total's. The result is {@link
     * WriteResult#REJECTED}, and nothing changes, if the first amount takes back more than the first item has spent.
     */
    CompletableFuture<WriteResult> applyCorrection(List<ClaimItem> items, StoredRecord correction);

    /** Like {@link QuotaStore#resetUsage(UsageScope, String)}, and appends the reset's record. */
    CompletableFuture<Void> resetUsage(UsageScope scope, @Nullable String key, StoredRecord reset);

    /**
     * Deletes the selected keys' state in all scopes of a quota, their records and their pending alerts. Moves their
     * totals and open reservations to the {@linkplain LedgerTotal.Id#anonymize anonymous} key, which also receives the
     * later records of those reservations. Keeps idempotency entries, and invalidates no cursor. Idempotent. Blocks.
     *
     * @throws IllegalStateException if the store is unreachable
     */
    void eraseKeys(UsageScope scope, KeySelector selector);
}
