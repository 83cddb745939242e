package dev.agentquota;

import java.io.InputStream;
import java.io.OutputStream;
import java.time.Duration;
import java.time.LocalDate;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * A set of named quotas. A call specifies quotas, a key, a cost and a priority, and acquires a {@link Permit} on all
 * their limits atomically.
 *
 * <pre>{@code
 * Quotas quotas = Quotas.builder().quota("llm", q -> q.totalRate("200k tokens/min")).build();
 * try (Permit permit = quotas.acquire(QuotaRequest.of("llm").cost("tokens", 1200))) {
 *     permit.settle("tokens", callModel());
 * }
 * }</pre>
 *
 * <p>Instances are thread-safe. Every method that takes a request throws {@link IllegalArgumentException} if the
 * request names an unknown quota or lacks a required key or cost.
 */
public interface Quotas extends AutoCloseable {

    /** Returns a builder. Usage is kept in memory unless the builder is given a store. */
    static QuotasBuilder builder() {
        return new QuotasBuilder();
    }

    /**
     * Blocks until the call is admitted. It always acquires a new slot; it is not reentrant.
     *
     * @throws QuotaExceededException if the call is refused
     * @throws java.util.concurrent.CancellationException if the thread is interrupted while it waits; the interrupt
     *     flag stays set
     */
    Permit acquire(QuotaRequest request);

    /**
     * Acquires without blocking. A refusal completes the future with a {@link QuotaExceededException}. Cancelling or
     * completing the future externally removes the call from the queue. After a wait, dependent stages run on the
     * builder's executor.
     */
    CompletableFuture<Permit> acquireAsync(QuotaRequest request);

    /**
     * Admits or refuses without queuing, regardless of the request's maximum wait, and returns a refusal instead of
     * throwing it. It may block for up to 2 s on a {@link KeySettingsSource}.
     */
    Attempt tryAcquire(QuotaRequest request);

    /**
     * Overrides a setting by its YAML path, such as {@code per-key.rate} or {@code keys[gpt-4.1].mode}, on every node.
     * The change applies from the next decision and preserves usage. A rate changes only the limits that it names.
     *
     * @throws QuotaConfigurationException if the quota, setting or value is invalid; nothing changes
     * @throws IllegalStateException if the store is unreachable; nothing changes, unless the message says that the
     *     outcome is unknown
     */
    default Change set(String quota, String setting, String value) {
        return set(quota, setting, value, null);
    }

    /**
     * Like {@link #set(String, String, String)}, but expires after {@code ttl} unless that is null. The setting then
     * reverts to its permanent override, or else to the configured value.
     */
    Change set(String quota, String setting, String value, @Nullable Duration ttl);

    /**
     * Removes all overrides of a setting, whichever node set them. Returns empty if there were none.
     *
     * @throws IllegalStateException if the store is unreachable
     */
    Optional<Change> unset(String quota, String setting);

    /**
     * Invalidates a key's cached {@linkplain KeySettingsSource settings}, so that its next call on any node reloads
     * them. Call it after the change is committed.
     *
     * @throws QuotaConfigurationException if the quota has no {@code key-settings}
     * @throws IllegalStateException if the store is unreachable; other nodes then reload within a minute
     */
    void reload(String quota, String key);

    /**
     * Returns the balance of the most restrictive budget in {@code unit} for {@code key}, or for the total if {@code
     * key} is null. The key's tier is resolved as it would be for a call. Blocks for a round trip on a shared store.
     *
     * @throws IllegalArgumentException if there is no budget in {@code unit}
     * @throws IllegalStateException if the store is unreachable
     */
    Balance balance(String quota, @Nullable String key, String unit);

    /**
     * Returns the balance of the {@code per-run} limit in {@code unit} for the {@linkplain Caller#current current
     * caller's} run, so that the run can finish before reaching it. The balance's key is the run id. Blocks for a round
     * trip on a shared store.
     *
     * <p>Without a limit in {@code unit}, {@code spent} is what the run's finished calls cost through this node, {@code
     * budget} is {@code unlimited}, and {@code limit} and {@code remaining} are {@code Long.MAX_VALUE}.
     *
     * @throws IllegalStateException if the caller has no run, or the store is unreachable
     */
    Balance runBalance(String quota, String unit);

    /**
     * Grants credit, such as {@code 20 usd}, that pays for a key's spend beyond its longest-period budget in that unit.
     * Credit does not expire. A negative amount revokes credit, and may leave a negative balance.
     *
     * @param id an idempotency key, such as a payment id; it is applied once per quota, permanently and across nodes,
     *     so retries are safe
     * @return whether {@code id} was new
     * @throws IllegalArgumentException if {@code amount} or {@code id} is invalid, keys have no budget in that unit, or
     *     {@code id} was used with another key or amount; nothing changes
     * @throws IllegalStateException if the store is unreachable; retry with the same {@code id}
     */
    boolean credit(String quota, String key, String amount, String id);

    /**
     * Returns the spend between {@code from} and {@code to} inclusive, sorted by day, key, user, agent, model and tool. It blocks.
     *
     * @param by the dimensions to group by; with none, a single row has the total
     * @throws IllegalArgumentException if {@code to} is before {@code from}, or the quota keeps no ledger
     * @throws IllegalStateException if the store is unreachable
     */
    List<SpendRow> spendReport(String quota, LocalDate from, LocalDate to, SpendBy... by);

    /** Like {@link #spendReport(String, LocalDate, LocalDate, SpendBy...)}, for one key. */
    List<SpendRow> spendReport(String quota, String key, LocalDate from, LocalDate to, SpendBy... by);

    /**
     * Returns a page of a quota's usage records, in commit order. A reader that follows {@link UsagePage#nextCursor} sees
     * each record once, while any number of nodes write. It blocks.
     *
     * @throws IllegalArgumentException if the cursor is invalid, records after it were trimmed, or the quota keeps no
     *     ledger
     * @throws IllegalStateException if the store is unreachable
     */
    UsagePage listUsage(String quota, UsageQuery query);

    /**
     * Corrects a charge by a signed amount, such as {@code -3.20 usd}, in the current period's balance and in today's
     * totals. Units derived from the amount's unit are corrected too.
     *
     * @param id an idempotency key, such as a ticket's id; it is applied once per quota, so retries are safe
     * @return whether {@code id} was new
     * @throws IllegalArgumentException if {@code amount} or {@code id} is invalid, the quota has no budget in that unit,
     *     the amount takes back more than the period's spend, or {@code id} was used with another key or amount; nothing
     *     changes
     * @throws IllegalStateException if the store is unreachable; retry with the same {@code id}
     */
    boolean correctSpend(String quota, String key, String amount, String id);

    /**
     * Removes a key's balances, credit, overrides and records from a quota. Its totals and open reservations move to an
     * anonymous row, so sums do not change. With {@code key-by: user}, erasing a tenant erases all of its users.
     *
     * @throws IllegalStateException if the store is unreachable; retry, since it is idempotent
     */
    void eraseKey(String quota, String key);

    /**
     * Writes every quota's balances, credit with its ids, totals, records and overrides as versioned JSON Lines. Calls may
     * go on, and each key's data is consistent. Open reservations are omitted. It blocks, and leaves {@code output} open.
     *
     * @throws java.io.UncheckedIOException if {@code output} fails
     * @throws IllegalStateException if the store is unreachable
     */
    void exportState(OutputStream output);

    /**
     * Validates all of an {@linkplain #exportState export} from any kind of store, and then loads it. It blocks, needs a
     * temporary file as large as the input, and leaves {@code input} open. Until it completes, calls on budgets are
     * refused, even after a restart. If it is interrupted, call it again.
     *
     * @throws IllegalArgumentException if the input is invalid or has a quota that is not defined; nothing changes
     * @throws IllegalStateException if the store has spend, credit or another live node, in which case nothing changes,
     *     or if it is unreachable
     * @throws java.io.UncheckedIOException if {@code input} fails; nothing changes
     */
    void importState(InputStream input);

    /** Resets a key's usage. Its running calls keep their slots, and its credit is unchanged. */
    void resetUsage(String quota, String key);

    /** Resets the usage of the total and of every key. Running calls keep their slots. */
    void resetAllUsage(String quota);

    /** Clears the pauses and scaling applied by load shedding, the breaker and backoff. Usage is preserved. */
    void resetAdaptations(String quota);

    /** The names of all quotas, sorted. */
    List<String> names();

    /** The state of every quota, without keys or runs. Blocks for a round trip on a remote store. */
    List<QuotaSnapshot> snapshots();

    /** The state of one quota with its busiest keys. Blocks for a round trip on a remote store. */
    QuotaSnapshot snapshot(String quota);

    /** The state of one key. Blocks for a round trip on a remote store. */
    QuotaSnapshot.Key snapshot(String quota, String key);

    /** This node's live statistics for a quota, for use in meters. */
    QuotaStats stats(String quota);

    /** Refuses waiting and later calls with {@code SHUTDOWN}. Running calls keep their slots until they end. */
    @Override
    void close();

    /**
     * The result of setting or removing an override.
     *
     * @param setting the path in canonical form
     * @param before the previous value, or null for the default
     * @param after the new value, or null for the default; for a rate, inherited limits of other units and kinds still
     *     apply
     */
    record Change(
            String quota,
            String setting,
            @Nullable String before,
            @Nullable String after) {}
}
