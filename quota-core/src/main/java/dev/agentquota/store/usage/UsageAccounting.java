package dev.agentquota.store.usage;

import static java.util.Objects.requireNonNull;

import dev.agentquota.limit.CreditBalance;
import dev.agentquota.limit.CreditBalance.CreditDraw;
import dev.agentquota.limit.ExactAmounts;
import dev.agentquota.limit.KeyLimiterStates;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.limit.LimiterState;
import dev.agentquota.store.AlertMarker;
import dev.agentquota.store.AlertStore;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.RecordAmount;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.WriteResult;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.util.function.ObjDoubleConsumer;
import org.jspecify.annotations.Nullable;

/** Charges, settles and adjusts usage for all stores. The caller must hold the lock of every state that it passes. */
public final class UsageAccounting {
    /**
     * Records the reservations and loans of a grant, on key states of type {@code C}, in receipts of type {@code R}.
     */
    @FunctionalInterface
    public interface ReceiptCollector<C, R> {
        /**
         * Returns {@code previous} with one more receipt.
         *
         * @param itemIndex the item's index in its claim
         * @param reservationId the limiter state's id for the estimate
         * @param creditReservation the reserved credit, if the key has credit
         */
        R addReceipt(
                @Nullable R previous,
                ClaimItem item,
                int itemIndex,
                C limiters,
                LimiterState limiter,
                long reservationId,
                CreditBalance.@Nullable CreditReservation creditReservation);
    }

    private UsageAccounting() {}

    /** Charges a claim that {@link ClaimEvaluator} has just accepted. Returns null if no receipt is needed. */
    public static <C extends KeyLimiterStates, R> @Nullable R chargeClaim(
            Claim claim, C[] itemLimiters, long now, ReceiptCollector<C, R> collector) {
        R receipts = null;
        for (int itemIndex = 0; itemIndex < itemLimiters.length; itemIndex++) {
            ClaimItem item = claim.getItem(itemIndex);
            LimiterState first = itemLimiters[itemIndex].applyLimits(item.limits(), now);
            LimiterState limiter = first;
            for (int i = 0; i < item.limits().getNonLoanCount(); i++, limiter = limiter.getNext()) {
                requireNonNull(limiter);
                LimiterState loan = ClaimEvaluator.findLoan(item, first, i);
                boolean borrows = loan != null
                        && !ClaimEvaluator.hasCapacity(item, i, itemLimiters[itemIndex], limiter, false, now);
                receipts = chargeLimit(
                        receipts,
                        item,
                        itemIndex,
                        itemLimiters[itemIndex],
                        borrows ? requireNonNull(loan) : limiter,
                        now,
                        collector);
            }
        }
        return receipts;
    }

    /** Charges an item's cost to one advanced limiter state, and returns the receipts, with a new one if needed. */
    private static <C extends KeyLimiterStates, R> @Nullable R chargeLimit(
            @Nullable R previous,
            ClaimItem item,
            int itemIndex,
            C limiters,
            LimiterState limiter,
            long now,
            ReceiptCollector<C, R> collector) {
        Limit limit = limiter.getLimit();
        boolean needsReservation = item.needsReservation(limit);
        double scaledAmount = limit.toScaledAmount(item.getReservedAmount(limit));
        CreditBalance credit = item.usesCredit(limit) ? limiters.findCredit(limit.getUnit(), now) : null;
        CreditBalance.CreditReservation creditReservation = null;
        long reservationId;
        if (credit == null || !credit.isGranted()) {
            reservationId = chargeScaledAmount(limiter, scaledAmount, needsReservation);
        } else {
            creditReservation = needsReservation ? credit.reserveCredit(limiter, scaledAmount) : null;
            reservationId = chargeScaledAmount(
                    limiter,
                    scaledAmount
                            - (creditReservation != null
                                    ? CreditBalance.toScaledAmount(limit, creditReservation.held())
                                    : payFromCredit(credit, item, limiter, scaledAmount, now)),
                    needsReservation);
            credit.recordUnspentBudget(limiter);
        }
        return needsReservation || limit.getRole() == Limit.Role.LOAN
                ? collector.addReceipt(previous, item, itemIndex, limiters, limiter, reservationId, creditReservation)
                : previous;
    }

    /** Charges a cost to an advanced limiter state, and returns the reservation id if it is an estimate. */
    public static long chargeCost(LimiterState limiter, double cost, boolean isEstimate) {
        return chargeScaledAmount(limiter, limiter.getLimit().toScaledAmount(cost), isEstimate);
    }

    /** Like {@link #chargeCost}, for a scaled amount. */
    public static long chargeScaledAmount(LimiterState limiter, double scaledAmount, boolean isEstimate) {
        if (isEstimate) {
            return scaledAmount > 0 ? limiter.reserve(scaledAmount) : limiter.getEmptyReservationId();
        }
        if (scaledAmount > 0) {
            limiter.charge(scaledAmount);
        }
        return 0;
    }

    /**
     * Returns whether {@link #settleReservation} uses {@code now}. A rate's result is the same whether it is refunded
     * before or after its refill.
     */
    public static boolean needsCurrentTime(Limit limit, double reserved, double actual) {
        return limit.isBudget() || actual > reserved;
    }

    /**
     * Replaces a call's reservation on one limit with its actual usage. The unused part is refunded, and any excess is
     * paid from credit or becomes debt.
     *
     * @param reservedLimiter the state that holds the reservation; null if it no longer exists or the call has been
     *     closed
     * @param includeNewLimits as for {@link KeyLimiterStates#chargeDebt}
     * @return the part of {@code actual} that credit paid in this step
     */
    public static BigDecimal settleReservation(
            KeyLimiterStates limiters,
            ClaimItem item,
            Limit limit,
            @Nullable LimiterState reservedLimiter,
            long reservationId,
            double reserved,
            CreditBalance.@Nullable CreditReservation creditReservation,
            double actual,
            boolean includeNewLimits,
            long now) {
        return settleReservation(
                limiters,
                item,
                limit,
                reservedLimiter,
                reservationId,
                reserved,
                creditReservation,
                actual,
                includeNewLimits,
                null,
                now);
    }

    /** Like the other overload, except that a non-null {@code replayedDraw} is drawn from credit and all of {@code actual} is charged to the limit. */
    public static BigDecimal settleReservation(
            KeyLimiterStates limiters,
            ClaimItem item,
            Limit limit,
            @Nullable LimiterState reservedLimiter,
            long reservationId,
            double reserved,
            CreditBalance.@Nullable CreditReservation creditReservation,
            double actual,
            boolean includeNewLimits,
            @Nullable CreditDraw replayedDraw,
            long now) {
        double reservedOnLimiter = limit.toScaledAmount(reserved)
                - (creditReservation == null ? 0 : CreditBalance.toScaledAmount(limit, creditReservation.held()));
        double cost = limit.toScaledAmount(actual);
        boolean inCurrentPeriod = !limit.hasWindowEnded(reservationId, now);
        LimiterState roundedBudget =
                inCurrentPeriod ? findRoundedBudget(limiters, item, limit, reserved, actual, now) : null;
        BigDecimal settledBefore = roundedBudget == null ? BigDecimal.ZERO : roundedBudget.getExactSettled();
        if (creditReservation != null) {
            getOrCreateCredit(limiters, item, limit.getUnit(), now).release(creditReservation);
        }
        BigDecimal creditPaid = BigDecimal.ZERO;
        if (replayedDraw == null && item.usesCredit(limit)) {
            double excess = inCurrentPeriod
                    ? cost - computeAvailableBudget(limiters, limit, reservedLimiter, reservedOnLimiter, now)
                    : chargeEndedWindow(
                            limiters,
                            limit,
                            reservationId,
                            reservedLimiter == null ? cost - reservedOnLimiter : cost,
                            now);
            if (excess > 0) {
                BigDecimal exactExcess = ExactAmounts.fromCost(actual)
                        .subtract(ExactAmounts.fromScaled(limit, cost - excess))
                        .subtract(ExactAmounts.fromNanos(
                                roundedBudget == null || roundedBudget.getSettledAmount() > limit.getCapacity()
                                        ? 0
                                        : roundedBudget.getSurplusNanos()))
                        .max(BigDecimal.ZERO);
                creditPaid = getOrCreateCredit(limiters, item, limit.getUnit(), now)
                        .drawCredit(item.limits(), limit, exactExcess, inCurrentPeriod, now);
                cost = cost
                        - excess
                        + ExactAmounts.toScaled(limit, exactExcess.subtract(creditPaid), RoundingMode.CEILING);
            }
        }
        if (includeNewLimits
                && reservedLimiter != null
                && limiters.hasBudgetOutside(item.limits())
                && limiters.findCompatible(limit) == reservedLimiter) {
            limiters.settleOnNewBudgets(
                    item.limits(),
                    limit.getUnit(),
                    Math.max(reserved, item.costs().getBudgetAmount(limit.getUnit())),
                    inCurrentPeriod ? Math.min(cost, reservedOnLimiter) / limit.getScale() : 0,
                    now);
        }
        if (cost > reservedOnLimiter) {
            limiters.chargeDebt(
                    item.limits(),
                    limit,
                    (cost - reservedOnLimiter) / limit.getScale(),
                    includeNewLimits,
                    inCurrentPeriod,
                    now);
        }
        if (reservedLimiter != null && reservedOnLimiter > 0) {
            if (limit.isBudget()) {
                reservedLimiter.advanceTo(now);
            }
            reservedLimiter.settle(reservationId, reservedOnLimiter, Math.max(0, reservedOnLimiter - cost));
        }
        if (roundedBudget != null) {
            BigDecimal alreadyCharged = roundedBudget == reservedLimiter
                    ? BigDecimal.ZERO
                    : ExactAmounts.fromCost(reserved)
                            .subtract(ExactAmounts.fromNanos(creditReservation == null ? 0 : creditReservation.held()));
            BigDecimal charge = ExactAmounts.fromCost(actual)
                    .subtract(creditPaid)
                    .subtract(alreadyCharged)
                    .max(BigDecimal.ZERO);
            roundedBudget.addSettled(settledBefore.add(charge).subtract(roundedBudget.getExactSettled()));
        }
        if (replayedDraw != null) {
            creditPaid = replayDraw(limiters, item, limit, replayedDraw, inCurrentPeriod, now);
        }
        CreditBalance credit =
                inCurrentPeriod && item.usesCredit(limit) ? limiters.findCredit(limit.getUnit(), now) : null;
        LimiterState budget = credit == null ? null : limiters.findCompatible(limit);
        if (credit != null && budget != null) {
            credit.recordUnspentBudget(budget);
        }
        return creditPaid;
    }

    /**
     * Returns whether a call was admitted before a reset of a calendar budget, given that the state that admitted it is
     * gone. A state with a positive estimate is not evicted within its window, and neither is a key with credit.
     */
    public static boolean precedesReset(
            KeyLimiterStates limiters, Limit limit, long reservationId, double reserved, long now) {
        return limit.isCalendarBudget()
                && reserved > 0
                && !limit.hasWindowEnded(reservationId, now)
                && (limiters.getCreditAccount() == null || limiters.findCompatible(limit) != null);
    }

    /**
     * Settles a call that {@linkplain #precedesReset precedes a reset}, so it adds nothing to the period's spend. If the
     * budget could not cover its hold, credit still pays the rest of its cost, which is returned.
     */
    public static BigDecimal settleBeforeReset(
            KeyLimiterStates limiters,
            ClaimItem item,
            Limit limit,
            double reserved,
            CreditBalance.@Nullable CreditReservation creditReservation,
            double actual,
            long now) {
        CreditBalance credit = item.usesCredit(limit) ? limiters.findCredit(limit.getUnit(), now) : null;
        double heldNanos = creditReservation == null ? 0 : creditReservation.held();
        if (credit == null || !credit.isGranted() || (heldNanos == 0 && limit.getCapacity() > 0)) {
            return BigDecimal.ZERO;
        }
        credit.release(new CreditBalance.CreditReservation(heldNanos));
        BigDecimal excess = ExactAmounts.fromCost(actual)
                .subtract(ExactAmounts.fromCost(reserved))
                .add(ExactAmounts.fromNanos(heldNanos));
        return credit.drawCredit(item.limits(), limit, excess.max(BigDecimal.ZERO), false, now);
    }

    /** Returns the advanced state of a calendar budget if scaled amounts cannot represent a settlement on it, or null. */
    private static @Nullable LimiterState findRoundedBudget(
            KeyLimiterStates limiters, ClaimItem item, Limit limit, double reserved, double actual, long now) {
        if (!limit.isCalendarBudget() || limit.getScale() == CreditBalance.NANOS_PER_UNIT) {
            return null;
        }
        if (!limiters.hasStates()) {
            limiters.applyLimits(item.limits(), now);
        }
        LimiterState budget = limiters.findCompatible(limit);
        if (budget == null) {
            return null;
        }
        budget.advanceTo(now);
        return budget.getSurplusNanos() != 0 || limit.isRoundedUp(actual) || limit.isRoundedUp(reserved)
                ? budget
                : null;
    }

    private static BigDecimal replayDraw(
            KeyLimiterStates limiters,
            ClaimItem item,
            Limit limit,
            CreditDraw draw,
            boolean inCurrentPeriod,
            long now) {
        if (!draw.isZero()) {
            getOrCreateCredit(limiters, item, limit.getUnit(), now)
                    .replayDraw(item.limits(), limit, draw, inCurrentPeriod, now);
        }
        return draw.paid();
    }

    private static CreditBalance getOrCreateCredit(KeyLimiterStates limiters, ClaimItem item, String unit, long now) {
        return limiters.getOrCreateCredit(item.limits(), unit, now);
    }

    /**
     * Lowers a charge on one limit that an expiry settled at {@code estimate} to {@code actual}. The refund first restores
     * the credit that the expiry drew. The rest goes to a budget, if the period that admitted the call has not ended.
     *
     * @param reservedLimiter the state that held the reservation; null if it no longer exists
     * @param refundId see {@link Limit#toRefundId}
     * @param creditPaid what {@link #settleReservation} returned for this limit at the expiry
     * @return the credit restored, which is not negative
     */
    public static BigDecimal refundCharge(
            KeyLimiterStates limiters,
            ClaimItem item,
            Limit limit,
            @Nullable LimiterState reservedLimiter,
            long refundId,
            double estimate,
            double actual,
            BigDecimal creditPaid,
            long now) {
        BigDecimal refund = ExactAmounts.fromCost(estimate).subtract(ExactAmounts.fromCost(actual));
        if (!limit.isBudget() || refund.signum() <= 0) {
            return BigDecimal.ZERO;
        }
        boolean stillCounts = reservedLimiter != null
                && limiters.findCompatible(limit) == reservedLimiter
                && !limit.hasWindowEnded(refundId, now);
        BigDecimal restored = item.usesCredit(limit) ? refund.min(creditPaid) : BigDecimal.ZERO;
        if (restored.signum() > 0) {
            getOrCreateCredit(limiters, item, limit.getUnit(), now)
                    .restoreCredit(item.limits(), limit, restored, stillCounts, now);
        }
        if (stillCounts) {
            requireNonNull(reservedLimiter).advanceTo(now);
            reservedLimiter.refundSettled(refundId, refund.subtract(restored));
            returnOverdraft(limiters, item, reservedLimiter, now);
        }
        return restored;
    }

    /** Returns to the key's credit the part of its overdraft that fits in the advanced {@code budget}. */
    public static void returnOverdraft(KeyLimiterStates limiters, ClaimItem item, LimiterState budget, long now) {
        CreditBalance credit = item.usesCredit(budget.getLimit())
                ? limiters.findCredit(budget.getLimit().getUnit(), now)
                : null;
        if (credit != null) {
            credit.returnOverdraft(budget);
            credit.recordUnspentBudget(budget);
        }
    }

    /**
     * Returns whether a correction takes back no more than the item has spent in the current period of its longest budget
     * in that unit. An item with no such budget accepts every correction.
     */
    public static boolean acceptsCorrection(
            KeyLimiterStates limiters, ClaimItem item, RecordAmount correction, long now) {
        return correction.amount().signum() >= 0
                || limiters.computeBudgetStatuses(item.limits(), item.key() != null, now).stream()
                        .filter(status -> status.budget().getUnit().equals(correction.unit())
                                && item.limits().isLongestBudget(status.budget()))
                        .allMatch(status ->
                                status.getExactSpent().add(correction.amount()).signum() >= 0);
    }

    /**
     * Applies a signed correction to the current period of each of an item's budgets in its unit. Credit pays for what
     * exceeds the longest budget, and is the first to get an amount back.
     *
     * @return the signed part that credit paid
     */
    public static BigDecimal applyCorrection(
            KeyLimiterStates limiters, ClaimItem item, RecordAmount correction, long now) {
        return applyCorrection(limiters, item, correction, null, now);
    }

    /** Like the other overload, except that a non-null {@code replayedDraw} is the part that credit pays. */
    public static BigDecimal applyCorrection(
            KeyLimiterStates limiters,
            ClaimItem item,
            RecordAmount correction,
            @Nullable CreditDraw replayedDraw,
            long now) {
        BigDecimal creditPaid = BigDecimal.ZERO;
        LimiterState limiter = item.limits().hasBudget() ? limiters.applyLimits(item.limits(), now) : null;
        for (int i = 0; limiter != null && i < item.limits().getNonLoanCount(); i++, limiter = limiter.getNext()) {
            Limit limit = limiter.getLimit();
            if (!limit.isBudget() || !limit.getUnit().equals(correction.unit())) {
                continue;
            }
            limiter.advanceTo(now);
            BigDecimal paid = BigDecimal.ZERO;
            if (item.usesCredit(limit)) {
                paid = replayedDraw == null
                        ? correctCredit(limiters, item, limiter, correction.amount(), now)
                        : replayDraw(limiters, item, limit, replayedDraw, true, now);
            }
            creditPaid = creditPaid.add(paid);
            if (replayedDraw != null && replayedDraw.isBeforeReset()) {
                continue;
            }
            limiter.addSettled(correction.amount().subtract(paid));
            returnOverdraft(limiters, item, limiter, now);
        }
        return creditPaid;
    }

    private static BigDecimal correctCredit(
            KeyLimiterStates limiters, ClaimItem item, LimiterState budget, BigDecimal amount, long now) {
        Limit limit = budget.getLimit();
        CreditBalance credit = getOrCreateCredit(limiters, item, limit.getUnit(), now);
        if (amount.signum() < 0) {
            BigDecimal restored = amount.negate().min(credit.getDrawnAmount(limit));
            credit.restoreCredit(item.limits(), limit, restored, true, now);
            return restored.negate();
        }
        BigDecimal excess = amount.subtract(ExactAmounts.fromScaled(limit, limit.getCapacity())
                .subtract(budget.getExactSettled())
                .max(BigDecimal.ZERO));
        return credit.drawCredit(item.limits(), limit, excess.max(BigDecimal.ZERO), true, now);
    }

    private static double chargeEndedWindow(
            KeyLimiterStates limiters, Limit limit, long windowEnd, double scaledAmount, long now) {
        CreditBalance credit = limiters.findCredit(limit.getUnit(), now);
        return credit == null || scaledAmount <= 0 ? 0 : credit.chargeEndedWindow(limit, windowEnd, scaledAmount);
    }

    /**
     * Returns the maximum part of a cost that the budget pays. A reservation that is no longer open on it has already
     * been paid.
     */
    private static double computeAvailableBudget(
            KeyLimiterStates limiters, Limit limit, @Nullable LimiterState reservedLimiter, double reserved, long now) {
        LimiterState budget = limiters.findCompatible(limit);
        if (budget == null) {
            return limit.getCapacity() + reserved;
        }
        budget.advanceTo(now);
        // After a reset and a change of amount, the call's limit may have another scale than the budget.
        double unspent = Math.floor(budget.getUnspentAmount()
                * (limit.getScale() / budget.getLimit().getScale()));
        return unspent + (budget == reservedLimiter ? 0 : reserved);
    }

    /** Adds the amount of a credit record with a new id to an item's key. Returns the record with the overdraft that it paid. */
    public static StoredRecord addCredit(KeyLimiterStates limiters, ClaimItem item, StoredRecord record, long now) {
        return addCredit(limiters, item, record, null, now);
    }

    /** Like the other overload, except that a non-null {@code replayedDraw} moves from the budget to credit instead of the overdraft. */
    public static StoredRecord addCredit(
            KeyLimiterStates limiters,
            ClaimItem item,
            StoredRecord record,
            @Nullable CreditDraw replayedDraw,
            long now) {
        RecordAmount amount = record.amounts().getFirst();
        CreditBalance credit = getOrCreateCredit(limiters, item, amount.unit(), now);
        credit.addAmount(amount.amount());
        if (!credit.isGranted() || !(credit.hasOverdraft() || (replayedDraw != null && !replayedDraw.isZero()))) {
            return record;
        }
        LimiterState budget = limiters.applyLimits(item.limits(), now);
        while (budget != null
                && !(item.usesCredit(budget.getLimit())
                        && budget.getLimit().getUnit().equals(amount.unit()))) {
            budget = budget.getNext();
        }
        if (budget != null) {
            budget.advanceTo(now);
        }
        if (replayedDraw == null || budget == null) {
            return record.withCreditPaid(amount.unit(), credit.payOverdraft(item.limits(), budget, now));
        }
        credit.replayDraw(item.limits(), budget.getLimit(), replayedDraw, true, now);
        if (!replayedDraw.isBeforeReset()) {
            budget.addSettled(replayedDraw.paid().negate());
        }
        return record.withCreditPaid(amount.unit(), replayedDraw.paid());
    }

    /** Applies a marker for {@link AlertStore#raiseAlert}. It changes the state even if the result is a duplicate. */
    public static WriteResult setAlertMarker(KeyLimiterStates limiters, ClaimItem item, AlertMarker marker, long now) {
        if (item.key() != null && !limiters.hasStates()) {
            // The key was erased after the alert's check had read it.
            return WriteResult.DUPLICATE;
        }
        return limiters.getOrCreateCreditAccount(item.limits(), now)
                        .trySetAlertMarker(marker.name(), marker.level(), marker.rearmLevel(), marker.expiresAt(), now)
                ? WriteResult.APPLIED
                : WriteResult.DUPLICATE;
    }

    /** Raises the usage of each rate to at least its element of {@code amounts}. */
    public static void raiseUsage(KeyLimiterStates limiters, LimitSet limits, double[] amounts, long now) {
        forEachRate(limiters, limits, amounts, now, LimiterState::raiseUsageTo);
    }

    /** Charges each rate its element of {@code amounts}, even beyond its capacity. */
    public static void addUsage(KeyLimiterStates limiters, ClaimItem item, double[] amounts, long now) {
        forEachRate(limiters, item.limits(), amounts, now, (limiter, amount) -> {
            CreditBalance credit = item.usesCredit(limiter.getLimit())
                    ? limiters.findCredit(limiter.getLimit().getUnit(), now)
                    : null;
            double scaledAmount = limiter.getLimit().toScaledAmount(amount);
            chargeScaledAmount(limiter, scaledAmount - payFromCredit(credit, item, limiter, scaledAmount, now), false);
        });
    }

    /** Draws credit for the part of a final cost that exceeds the budget, and returns the amount paid. */
    private static double payFromCredit(
            @Nullable CreditBalance credit, ClaimItem item, LimiterState budget, double scaledAmount, long now) {
        if (credit == null || !credit.isGranted() || scaledAmount <= budget.getUnspentAmount()) {
            return 0;
        }
        Limit limit = budget.getLimit();
        BigDecimal excess = ExactAmounts.fromScaled(limit, scaledAmount - budget.getUnspentAmount());
        return ExactAmounts.toScaled(
                limit, credit.drawCredit(item.limits(), limit, excess, true, now), RoundingMode.FLOOR);
    }

    private static void forEachRate(
            KeyLimiterStates limiters,
            LimitSet limits,
            double[] amounts,
            long now,
            ObjDoubleConsumer<LimiterState> action) {
        LimiterState limiter = limiters.applyLimits(limits, now);
        for (int i = 0; i < amounts.length; i++, limiter = limiter.getNext()) {
            if (!requireNonNull(limiter).getLimit().isConcurrency()) {
                limiter.advanceTo(now);
                action.accept(limiter, amounts[i]);
            }
        }
    }
}
