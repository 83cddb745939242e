package dev.agentquota;

import java.io.Serializable;
import java.math.BigDecimal;
import java.time.Instant;
import org.jspecify.annotations.Nullable;

/**
 * The status of one budget for a key or for a quota's total.
 *
 * @param key null for the total; the run id for a {@code per-run} limit
 * @param budget the budget in canonical form, such as {@code 100 usd/month}
 * @param limit the amount allowed per period
 * @param spent the cost of finished calls in this period, whether paid from the budget or from credit
 * @param held the amount held by running calls
 * @param credit the key's credit in this unit; negative while an overshoot is unpaid
 * @param remaining the largest cost that this budget would admit now, including credit if it is the key's
 *     longest-period budget
 * @param beganAt one period before {@code resetsAt}, which is the period's start unless a change of {@code renews-on}
 *     shortened it; null unless the budget is a fixed window
 * @param resetsAt the end of the period; for a sliding window or a bucket, the time when all current spend has been
 *     replenished
 */
public record Balance(
        String quota,
        @Nullable String key,
        String unit,
        String budget,
        BigDecimal limit,
        BigDecimal spent,
        BigDecimal held,
        BigDecimal credit,
        BigDecimal remaining,
        @Nullable Instant beganAt,
        Instant resetsAt)
        implements Serializable {}
