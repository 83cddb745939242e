package dev.agentquota.soak;

import dev.agentquota.soak.CallRecord.AdmittedCall;
import java.util.ArrayList;
import java.util.List;
import java.util.function.LongToDoubleFunction;
import java.util.function.ToDoubleFunction;
import java.util.function.ToIntFunction;

/** The measured utilization of one limit, computed from the limit's specification and independent of its algorithm. */
final class LimitUtilization {
    /** In a shorter interval the burst alone could bring utilization close to the limit. */
    private static final long MIN_PEAK_INTERVAL_MILLIS = 10_000;

    private static final double MIN_PEAK = 0.8;

    /** The largest amount by which the limit was exceeded outside the failure windows. */
    double maxExcess;

    double maxExcessDuringFailures;

    /** The highest utilization outside the failure windows, as a fraction of the limit. */
    double peak;

    /**
     * Checks that usage in every interval between two admissions is at most {@code burst} plus the growth of {@code
     * cumulativeAllowance}.
     */
    static LimitUtilization ofRate(
            SoakHistory history,
            List<AdmittedCall> calls,
            ToDoubleFunction<AdmittedCall> cost,
            LongToDoubleFunction cumulativeAllowance,
            int burst) {
        LimitUtilization utilization = new LimitUtilization();
        double[] allowanceAtStart = calls.stream()
                .mapToDouble(call -> cumulativeAllowance.applyAsDouble(call.startedAt()))
                .toArray();
        for (AdmittedCall first : calls) {
            long from = first.earliestDecisionAt();
            long nextFailureStart = history.getNextFailureStart(from);
            double initialAllowance = cumulativeAllowance.applyAsDouble(from);
            double used = 0;
            for (int i = 0; i < allowanceAtStart.length; i++) {
                AdmittedCall last = calls.get(i);
                if (last.earliestDecisionAt() >= from) {
                    used += cost.applyAsDouble(last);
                    utilization.recordSample(
                            used,
                            burst + allowanceAtStart[i] - initialAllowance,
                            last.startedAt() >= nextFailureStart,
                            last.startedAt() - from >= MIN_PEAK_INTERVAL_MILLIS);
                }
            }
        }
        return utilization;
    }

    /** Counts the running calls at the start of each call. */
    static LimitUtilization ofSlots(
            SoakHistory history, List<AdmittedCall> calls, ToIntFunction<AdmittedCall> slotLimit) {
        LimitUtilization utilization = new LimitUtilization();
        List<AdmittedCall> running = new ArrayList<>();
        for (AdmittedCall call : calls) {
            running.removeIf(other -> other.endedAt() <= call.startedAt());
            running.add(call);
            utilization.recordSample(
                    running.size(),
                    slotLimit.applyAsInt(call),
                    call.startedAt() >= history.getNextFailureStart(call.earliestDecisionAt()),
                    true);
        }
        return utilization;
    }

    boolean isLimitReached() {
        return peak >= MIN_PEAK;
    }

    CheckResult toResult(String checkName) {
        return CheckResult.of(
                checkName,
                maxExcess == 0,
                "over by %.0f outside the failure windows, by %.0f inside",
                Math.ceil(maxExcess),
                Math.ceil(maxExcessDuringFailures));
    }

    private void recordSample(double used, double allowed, boolean inFailure, boolean isSustained) {
        if (inFailure) {
            maxExcessDuringFailures = Math.max(maxExcessDuringFailures, used - allowed);
        } else {
            maxExcess = Math.max(maxExcess, used - allowed);
            peak = isSustained ? Math.max(peak, used / allowed) : peak;
        }
    }
}
