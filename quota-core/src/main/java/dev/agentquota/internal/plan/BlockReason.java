package dev.agentquota.internal.plan;

import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaConfig;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.internal.support.Micros;
import dev.agentquota.limit.BudgetStatus;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Denial;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/**
 * The reason why a call cannot be admitted now. Times are in microseconds on this node's clock, and {@link
 * Limit#FOREVER} or greater means never.
 *
 * @param isSlotLimit whether the call waits for a slot to be released, as opposed to time passing
 * @param used the current usage of the limit, or NaN
 * @param wakeAt when to retry if no wake-up occurs earlier
 * @param retryAt the retry time to report in a refusal
 * @param earliestAdmissionAt a lower bound on the time at which the call can be admitted
 * @param budgetStatus the status of the key or total, if the limit is a budget
 */
public record BlockReason(
        Reason reason,
        BlockScope scope,
        QuotaPlan quotaPlan,
        String limit,
        boolean isSlotLimit,
        double used,
        long wakeAt,
        long retryAt,
        long earliestAdmissionAt,
        @Nullable BudgetStatus budgetStatus) {
    /**
     * The polling interval of calls that are blocked by an adaptation, which changes without notifying the scheduler.
     */
    public static final long RECHECK_INTERVAL_MICROS = TimeUnit.SECONDS.toMicros(1);

    /** The other calls on the same quota that are also blocked. */
    public enum BlockScope {
        /** No other calls, and waiting cannot help this one. */
        PERMANENT,
        /** Calls of the same run. */
        RUN,
        /** Calls with the same key. */
        KEY,
        /** Calls with the same key until its own share refills, unless they borrow. */
        KEY_SHARE,
        /** Calls with the same priority. */
        PRIORITY,
        ALL
    }

    public static BlockReason ofPermanent(Reason reason, QuotaPlan quotaPlan, String limit) {
        return new BlockReason(
                reason,
                BlockScope.PERMANENT,
                quotaPlan,
                limit,
                false,
                Double.NaN,
                Limit.FOREVER,
                Limit.FOREVER,
                Limit.FOREVER,
                null);
    }

    public static BlockReason ofPausedMode(QuotaPlan quotaPlan) {
        return ofPermanent(Reason.PAUSED, quotaPlan, "mode paused");
    }

    public static BlockReason ofPause(QuotaPlan quotaPlan, String cause, long until) {
        return new BlockReason(
                Reason.PAUSED, BlockScope.ALL, quotaPlan, cause, false, Double.NaN, until, until, until, null);
    }

    public static BlockReason ofShedding(QuotaPlan quotaPlan, long now) {
        return new BlockReason(
                Reason.SHED,
                BlockScope.PRIORITY,
                quotaPlan,
                "shed.above",
                false,
                Double.NaN,
                now + RECHECK_INTERVAL_MICROS,
                Limit.FOREVER,
                now,
                null);
    }

    /** Creates the reason for the first call of a run that may not start yet. The limit wakes it. */
    public static BlockReason ofRunAdmission(QuotaPlan quotaPlan, String limit, double used, long now) {
        return new BlockReason(
                Reason.LIMIT, BlockScope.RUN, quotaPlan, limit, false, used, Limit.FOREVER, Limit.FOREVER, now, null);
    }

    /** Creates the reason for a call that is queued behind others, when no specific limit is known to block them. */
    public static BlockReason ofQueueBacklog(QuotaPlan quotaPlan) {
        return new BlockReason(
                Reason.LIMIT, BlockScope.ALL, quotaPlan, "", false, Double.NaN, Limit.FOREVER, Limit.FOREVER, 0, null);
    }

    public static BlockReason of(CallPlan plan, Claim claim, Denial denial, long now) {
        ClaimItem item = claim.getItem(denial.itemIndex());
        QuotaPlan quotaPlan = plan.getQuotaPlan(item.scope().getQuota());
        Limit limit = denial.limit();
        BlockReason oversized = plan.findOversizedCostBlock();
        if (oversized != null) {
            return oversized;
        }
        if (denial.kind() == Denial.Kind.TOO_MANY_KEYS) {
            return ofPermanent(
                    Reason.TOO_MANY_KEYS, quotaPlan, "max-keys " + item.scope().getMaxKeys());
        }
        if (denial.kind() == Denial.Kind.UNAVAILABLE || limit == null) {
            return ofUnavailableStore(quotaPlan, item, denial, now);
        }
        if (limit.isRunLimit()) {
            return ofRunLimit(quotaPlan, limit, denial, now);
        }
        BudgetStatus budgetStatus = denial.budgetStatus();
        boolean isShed = item.scope().getName().startsWith(QuotaConfig.SheddingRule.SCOPE_PREFIX);
        boolean isBorrowable = !item.mayBorrow()
                && item.limits().hasLoans()
                && item.limits().getLoanIndex(item.limits().getEnforced().indexOf(limit)) >= 0;
        BlockScope scope = isBorrowable
                ? BlockScope.KEY_SHARE
                : item.key() != null ? BlockScope.KEY : isShed ? BlockScope.PRIORITY : BlockScope.ALL;
        boolean mayAdapt = plan.hasAdaptations && (item.key() == null || quotaPlan.config().breaker != null);
        long wakeAfter =
                mayAdapt ? Math.min(RECHECK_INTERVAL_MICROS, denial.wakeAfterMicros()) : denial.wakeAfterMicros();
        return new BlockReason(
                isShed
                        ? Reason.SHED
                        : budgetStatus != null && exceedsBudgetCapacity(item, budgetStatus)
                                ? Reason.TOO_LARGE
                                : Reason.LIMIT,
                scope,
                quotaPlan,
                limit.getRole() == Limit.Role.SCALED
                        ? limit
                                + (item.scope() == quotaPlan.config().totalScope
                                        ? " (auto)"
                                        : " under " + item.scope().getName())
                        : limit.toString(),
                limit.isConcurrency(),
                denial.used(),
                now + wakeAfter,
                now + computeRetryAfter(item, denial),
                now + denial.minWaitMicros(),
                budgetStatus);
    }

    /**
     * Worst-case holds are mostly refunded, so a call that is blocked only by a worst-case reservation does not report
     * the period's end as its retry time.
     */
    private static long computeRetryAfter(ClaimItem item, Denial denial) {
        BudgetStatus budgetStatus = denial.budgetStatus();
        if (budgetStatus == null) {
            return denial.retryAfterMicros();
        }
        double estimate = item.getCost(budgetStatus.budget());
        if (item.getReservedAmount(budgetStatus.budget()) <= estimate
                || budgetStatus.getSpentAmount() + estimate > budgetStatus.getEffectiveLimit()) {
            return denial.retryAfterMicros();
        }
        return denial.minWaitMicros() == 0 ? Limit.FOREVER : denial.minWaitMicros();
    }

    /**
     * A run that is blocked only by the holds of its running calls waits for them. Otherwise the refusal is permanent.
     */
    private static BlockReason ofRunLimit(QuotaPlan quotaPlan, Limit runLimit, Denial denial, long now) {
        boolean isReached = denial.minWaitMicros() >= Limit.FOREVER;
        return new BlockReason(
                isReached ? Reason.RUN_LIMIT : Reason.LIMIT,
                isReached ? BlockScope.PERMANENT : BlockScope.RUN,
                quotaPlan,
                runLimit.toString(),
                false,
                denial.used(),
                now + denial.wakeAfterMicros(),
                Limit.FOREVER,
                now + denial.minWaitMicros(),
                denial.budgetStatus());
    }

    private static BlockReason ofUnavailableStore(QuotaPlan quotaPlan, ClaimItem item, Denial denial, long now) {
        BlockScope scope = denial.wakeAfterMicros() == Limit.FOREVER
                ? BlockScope.PERMANENT
                : item.key() == null
                        ? BlockScope.ALL
                        : item.key().equals(quotaPlan.getRunKey()) ? BlockScope.RUN : BlockScope.KEY;
        return new BlockReason(
                Reason.STORE_UNAVAILABLE,
                scope,
                quotaPlan,
                denial.cause(),
                item.limitFilter() == ClaimItem.LimitFilter.CONCURRENCY,
                Double.NaN,
                now + denial.wakeAfterMicros(),
                Limit.FOREVER,
                now + denial.minWaitMicros(),
                null);
    }

    /**
     * Returns whether the cost exceeds the whole budget. False for a key that is prepaid or has had credit, since it may get more.
     */
    private static boolean exceedsBudgetCapacity(ClaimItem item, BudgetStatus budgetStatus) {
        Limit budget = budgetStatus.budget();
        return !budgetStatus.creditStatus().granted()
                && !(budgetStatus.usesCredit() && budget.getAmount() == 0)
                && budget.computeMaxUsage(budget.toScaledAmount(item.getCost(budget)), 0) < 0;
    }

    /** Returns the key or run id that the limit applies to, or null for a limit that all keys share. */
    public @Nullable String getLimitKey() {
        if (budgetStatus != null && budgetStatus.budget().isRunLimit() && quotaPlan.runLimitPlan() != null) {
            return quotaPlan.runLimitPlan().getRunId();
        }
        return isKeyScoped() ? quotaPlan.getKeyOrAnonymous() : null;
    }

    public Quota getQuota() {
        return quotaPlan.quota();
    }

    /** Returns whether this blocks no call of another key or run, and cannot be avoided by borrowing. */
    public boolean isKeyOrRunLocal() {
        return scope == BlockScope.KEY || scope == BlockScope.RUN;
    }

    public boolean isKeyScoped() {
        return scope == BlockScope.KEY || scope == BlockScope.KEY_SHARE;
    }

    /** Returns whether a call that may wait until {@code deadline} should be refused now. */
    public boolean exceedsDeadline(long deadline) {
        return scope == BlockScope.PERMANENT || earliestAdmissionAt > deadline;
    }

    /**
     * Creates the refusal of a call. It uses the key in {@code plan}, since this reason may come from another call's
     * denial.
     */
    public QuotaExceededException toException(
            Reason refusalReason, CallPlan plan, long now, int waiterCount, String hint) {
        Quota quota = getQuota();
        Duration retryAfter = retryAt >= Limit.FOREVER / 8 ? null : Micros.toDuration(Math.max(1, retryAt - now));
        double inUse = used;
        BudgetStatus status = budgetStatus;
        return new QuotaExceededException(
                refusalReason,
                quota.name,
                plan.getQuotaPlan(quota.name).key(),
                limit,
                retryAfter,
                () -> (Double.isNaN(inUse) ? "" : "; " + MessageText.formatNumber(inUse) + " in use")
                        + (waiterCount == 0 ? "" : "; " + waiterCount + " waiting")
                        + hint,
                status == null ? null : () -> AmountConverter.toBalance(quota.name, getLimitKey(), status));
    }
}
