package dev.agentquota.internal.plan;

import dev.agentquota.limit.Limit;
import dev.agentquota.store.Costs;
import dev.agentquota.store.RecordAmount;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.List;

/**
 * Computes what each step of a call adds to one quota's ledger. A unit is recorded when it is settled, or with its
 * estimate at close. The request count is recorded with whichever comes first, so most closes need no write.
 */
public final class LedgerCosts {
    private static final RecordAmount ONE_REQUEST = RecordAmount.of(Limit.REQUESTS, BigDecimal.ONE);

    private interface CostSelector {
        double selectCost(String unit, double estimate);
    }

    private LedgerCosts() {}

    public static List<RecordAmount> computeSettledAmounts(QuotaPlan quotaPlan, Costs actual, boolean isFirst) {
        return collectAmounts(quotaPlan, isFirst, (unit, _) -> actual.getBudgetAmount(unit));
    }

    /** Returns the estimates of the units that are not in {@code settled}. */
    public static List<RecordAmount> computeUnsettledAmounts(QuotaPlan quotaPlan, Costs settled) {
        return collectAmounts(quotaPlan, settled.isEmpty(), (unit, estimate) -> settled.hasUnit(unit) ? -1 : estimate);
    }

    /** Returns the costs of a call with a fixed price, without the units that it only declares at 0. */
    public static List<RecordAmount> computeFixedAmounts(QuotaPlan quotaPlan) {
        return collectAmounts(quotaPlan, true, (_, estimate) -> estimate > 0 ? estimate : -1);
    }

    /** Returns the whole cost of a call: its settled amounts, and its estimates in the other units. */
    public static List<RecordAmount> computeTotalAmounts(QuotaPlan quotaPlan, Costs settled) {
        return collectAmounts(
                quotaPlan, true, (unit, estimate) -> settled.hasUnit(unit) ? settled.getBudgetAmount(unit) : estimate);
    }

    /** Returns the amounts above the estimates, for a settlement after the permit was closed. */
    public static List<RecordAmount> computeExcessAmounts(QuotaPlan quotaPlan, Costs actual) {
        return computeSettledAmounts(quotaPlan, actual, false).stream()
                .map(settled -> RecordAmount.of(
                        settled.unit(),
                        settled.amount()
                                .subtract(AmountConverter.toRecordedAmount(
                                        quotaPlan.costs().getAmount(settled.unit())))))
                .filter(excess -> excess.amount().signum() > 0)
                .toList();
    }

    public static boolean hasUnsettledUnit(CallPlan plan, Costs settled) {
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            if (quotaPlan
                    .costs()
                    .reduceUnits(
                            false, (found, unit) -> found || !(settled.hasUnit(unit) || unit.equals(Limit.REQUESTS)))) {
                return true;
            }
        }
        return false;
    }

    /** Converts each of the quota's units for which {@code costOf} is not negative. */
    private static List<RecordAmount> collectAmounts(QuotaPlan quotaPlan, boolean countsRequest, CostSelector costOf) {
        List<RecordAmount> amounts = new ArrayList<>(4);
        if (countsRequest
                && quotaPlan.totalLimitKinds().includesRates()
                && !quotaPlan.costs().hasUnit(Limit.REQUESTS)) {
            amounts.add(ONE_REQUEST);
        }
        quotaPlan.costs().forEach((unit, estimate) -> {
            double cost = costOf.selectCost(unit, estimate);
            if (cost >= 0) {
                amounts.add(RecordAmount.of(unit, AmountConverter.toRecordedAmount(cost)));
            }
        });
        return amounts;
    }
}
