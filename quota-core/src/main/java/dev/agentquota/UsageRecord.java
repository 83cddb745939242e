package dev.agentquota;

import dev.agentquota.store.Costs;
import java.math.BigDecimal;
import java.time.Duration;
import java.time.Instant;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * One immutable entry of a quota's ledger. An attribute is null if the call had no value for it.
 *
 * @param id identifies the record within its quota and kind; for a credit or a correction, the id that it was given
 * @param reservationId shared by all records of one call on a cost budget
 * @param time when the call was admitted, or when the operation was made, on the store's clock
 * @param amounts signed, by unit, including {@code requests}
 * @param creditAmounts the part of each amount that credit paid; a unit is absent if that is zero. For a key's first
 *     credit, the overshoot of earlier calls that it paid.
 * @param estimated whether any amount is an estimate because the actual cost was not reported
 * @param waitTime how long the call was queued
 * @param responseId the provider's id of the response
 */
public record UsageRecord(
        String id,
        @Nullable String reservationId,
        Kind kind,
        Instant time,
        @Nullable String key,
        @Nullable String tenant,
        @Nullable String user,
        @Nullable String agent,
        @Nullable String run,
        @Nullable String model,
        @Nullable String tool,
        Map<String, BigDecimal> amounts,
        Map<String, BigDecimal> creditAmounts,
        boolean estimated,
        Duration waitTime,
        @Nullable String traceId,
        @Nullable String responseId) {

    /** What a record represents. */
    public enum Kind {
        /** A call that settled or closed. */
        CALL,
        /** A call that was charged its estimate, because its node stopped or its {@code reservation-timeout} passed. */
        EXPIRED,
        /** A later change to the cost of the call with the same reservation id. */
        ADJUSTMENT,
        /** See {@link Quotas#correctSpend}. */
        CORRECTION,
        /** See {@link Quotas#credit}. */
        CREDIT,
        /** See {@link Quotas#resetUsage}. It has no amounts, and no key if all usage was reset. */
        RESET
    }

    /** Returns the amount in {@code unit} (case-insensitive), or zero if there is none. */
    public BigDecimal amount(String unit) {
        return amounts.getOrDefault(Costs.normalizeUnit(unit), BigDecimal.ZERO);
    }

    /** Returns the part of {@link #amount} that credit paid. */
    public BigDecimal creditAmount(String unit) {
        return creditAmounts.getOrDefault(Costs.normalizeUnit(unit), BigDecimal.ZERO);
    }
}
