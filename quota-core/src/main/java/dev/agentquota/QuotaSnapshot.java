package dev.agentquota;

import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * The state of a quota at one instant. With a shared store, usage, overrides and backoff are cluster-wide; everything
 * else is local to this node.
 *
 * @param mode {@code enforce}, {@code shadow} or {@code paused}
 * @param shared whether the store is shared with other nodes
 * @param total the usage of each limit across all keys
 * @param balances the balance of each total budget; empty while the store is unavailable
 * @param perKey the limits of a key with no tier and no {@code keys} entry
 * @param settings the effective value of every setting that is set in any layer, by path
 * @param ledger whether the quota may record a ledger
 * @param pushback null unless the provider has throttled a call in the last five minutes
 * @param headerLimit null unless the provider's rate limit headers have lowered the total in the last ten seconds
 * @param queueDelay null unless {@code total.concurrency} is {@code auto}; the limit in force is in {@code total}
 * @param kvCache null unless {@code kv-cache} is set
 * @param alternatives the alternatives that admitted calls, if any alternative of those calls includes this quota
 * @param runs the ten most expensive runs with a call in the last two minutes; an anonymous run is listed from its
 *     second call
 * @param keys the busiest keys, busiest first, at most 20
 */
public record QuotaSnapshot(
        String name,
        String mode,
        boolean shared,
        List<Use> total,
        List<Balance> balances,
        List<String> perKey,
        long inFlight,
        Map<Priority, Integer> waiting,
        List<Adaptation> adaptations,
        List<Overridden> overrides,
        Map<String, String> settings,
        boolean ledger,
        @Nullable Pushback pushback,
        @Nullable HeaderLimit headerLimit,
        @Nullable QueueDelay queueDelay,
        @Nullable KvCache kvCache,
        List<Alternative> alternatives,
        List<Run> runs,
        List<Key> keys) {

    /**
     * The usage of one limit.
     *
     * @param limit the limit in canonical form, or {@code concurrency N}
     * @param unit the unit, or {@code slots} for concurrency
     * @param amount the amount allowed per period, or the number of slots
     * @param period null for concurrency
     * @param capacity the maximum that can be acquired at once: the burst or the amount
     * @param used the consumed capacity; a value above {@code capacity} means debt
     * @param source the setting that defines the limit, such as {@code tiers.pro.rate}
     * @param layer {@code auto}, {@code annotation}, {@code configuration}, {@code source} (from {@code key-settings}) or {@code
     *     override}
     * @param loan whether this is the capacity that a key may borrow beyond its own share
     */
    public record Use(
            String quota,
            String limit,
            String unit,
            double amount,
            @Nullable Duration period,
            double capacity,
            double used,
            String source,
            String layer,
            boolean loan) {

        /** Returns the unused capacity, never negative. */
        public double remaining() {
            return Math.max(0, capacity - used);
        }
    }

    /**
     * An active adjustment by load shedding, the breaker or backoff.
     *
     * @param kind {@code shed}, {@code breaker} or {@code backoff}
     * @param target a priority for shedding, a key for the breaker, {@code total} for backoff
     * @param factor the multiplier applied to the target's limits; 0 means paused
     * @param until the end of the pause, if known
     */
    public record Adaptation(
            String kind,
            String target,
            double factor,
            String cause,
            @Nullable Instant until) {}

    /**
     * An active runtime override.
     *
     * @param replaces the overridden value, or null for the default; for a rate, only the limits that are replaced
     */
    public record Overridden(
            String setting,
            String value,
            @Nullable String replaces,
            @Nullable Instant expires) {}

    /**
     * The state of one key.
     *
     * @param tier the key's own tier, else the current caller's if it has this key, else that of its latest call, if
     *     the quota defines it
     * @param balances the balance of each of its budgets; empty while the store is unavailable
     * @param spentBudgets its budgets that are nearly used up and have refused its call in the last five minutes
     * @param recentCalls the approximate number of recent calls, admitted or not; it halves every 10 seconds
     * @param recentRefusals how many of {@code recentCalls} were refused, or in shadow mode would have been
     * @param priority the priority of its oldest waiting call, else of its latest call
     * @param waited the mean wait of its recent calls, or the wait of its oldest waiting call if that is longer
     * @param seen whether the store has state for the key, or this node has a record of its calls
     * @param status a human-readable explanation of whether and why its calls wait or are refused
     */
    public record Key(
            String key,
            @Nullable String tier,
            String mode,
            double weight,
            List<Use> limits,
            List<Balance> balances,
            List<String> spentBudgets,
            int waiting,
            long recentCalls,
            long recentRefusals,
            @Nullable Priority priority,
            Duration waited,
            boolean seen,
            List<Adaptation> adaptations,
            String status) {}

    /**
     * The provider's throttling responses to this node.
     *
     * @param status the HTTP status of the latest response
     * @param acceptedPerSecond by unit, the rate that the provider accepted between the first and the latest response,
     *     which approximates its limit; empty until they span five seconds
     */
    public record Pushback(int status, long answers, Instant latest, Map<String, Double> acceptedPerSecond) {}

    /** The remaining capacity that a provider reported, which was less than the quota's own limit left. */
    public record HeaderLimit(String unit, double remaining, Instant latest) {}

    /**
     * The delay in the server's own queue, which {@code auto} controls.
     *
     * @param current the delay that most of this node's latest calls met, less any part that does not depend on the load
     */
    public record QueueDelay(Duration current, Duration target) {}

    /** This node's part of the server's KV cache, and what its active runs use of it. */
    public record KvCache(long capacityTokens, long usedTokens, int activeRuns) {}

    /**
     * An alternative on which calls have been admitted.
     *
     * @param choice its zero-based index among the latest call's alternatives
     * @param failed how many of the admitted calls failed
     */
    public record Alternative(
            int choice, List<String> quotas, @Nullable String model, long admitted, long failed, Instant latest) {}

    /**
     * The cost of a run on this node.
     *
     * @param spent by unit, including {@code requests}
     * @param ceiling its {@code per-run} limit, if any
     * @param finalAnswer whether {@code final-answer} cut one of its tool loops short
     * @param limitReached whether it has spent its {@code per-run} limit, or had a call refused by it
     */
    public record Run(
            String id,
            @Nullable String tenant,
            @Nullable String agent,
            Map<String, Double> spent,
            @Nullable String ceiling,
            Instant latest,
            boolean finalAnswer,
            boolean limitReached) {}
}
