package dev.agentquota.soak;

import dev.agentquota.soak.CallRecord.AdmittedCall;
import dev.agentquota.soak.SoakLogEntry.EventType;
import java.util.List;
import java.util.Locale;
import java.util.StringJoiner;
import java.util.function.ToDoubleFunction;

/** Checks each key's limits, token debt and fair share. */
final class PerKeyChecks {
    private static final double SHARE_TOLERANCE = 0.1;

    private final SoakHistory history;

    PerKeyChecks(SoakHistory history) {
        this.history = history;
    }

    List<CheckResult> runChecks() {
        LimitUtilization requests =
                measureRate(SoakSettings.REQUEST_LIMITED_KEY, call -> 1, SoakSettings.KEY_REQUESTS_PER_SECOND, 0);
        LimitUtilization slots = LimitUtilization.ofSlots(
                history,
                getAdmissions(SoakSettings.KEYED_QUOTA, SoakSettings.SLOT_LIMITED_KEY),
                call -> SoakSettings.KEY_SLOTS);
        // A call is admitted before its own excess cost, and that of the running calls, has been settled.
        int unsettledTokens = SoakSettings.KEY_SLOTS * (SoakSettings.ACTUAL_TOKENS - SoakSettings.ESTIMATED_TOKENS);
        LimitUtilization debt = measureRate(
                SoakSettings.TOKEN_LIMITED_KEY,
                AdmittedCall::tokens,
                SoakSettings.KEY_TOKENS_PER_SECOND,
                unsettledTokens);
        return List.of(
                requests.toResult("A key's requests"),
                slots.toResult("A key's concurrency"),
                debt.toResult("Debt"),
                CheckResult.of(
                        "Keys' limits reached",
                        requests.isLimitReached() && debt.isLimitReached() && slots.peak >= 1,
                        "at the peak %.0f%% of the requests, %.0f%% of the tokens, %.0f%% of the slots",
                        100 * requests.peak,
                        100 * debt.peak,
                        100 * slots.peak),
                checkFairShares());
    }

    private LimitUtilization measureRate(
            String key, ToDoubleFunction<AdmittedCall> cost, int ratePerSecond, int extraBurst) {
        return LimitUtilization.ofRate(
                history,
                getAdmissions(SoakSettings.KEYED_QUOTA, key),
                cost,
                timestamp -> ratePerSecond * timestamp / 1000.0,
                ratePerSecond + extraBurst);
    }

    private CheckResult checkFairShares() {
        long totalAdmissions = SoakSettings.WEIGHTED_KEYS.stream()
                .mapToLong(this::countAdmissions)
                .sum();
        int totalWeight = SoakSettings.WEIGHTED_KEYS.stream()
                .mapToInt(SoakSettings.WeightedKey::weight)
                .sum();
        boolean isFair = true;
        StringJoiner details = new StringJoiner(", ");
        for (SoakSettings.WeightedKey share : SoakSettings.WEIGHTED_KEYS) {
            double shareRatio = (double) countAdmissions(share) * totalWeight / share.weight() / totalAdmissions;
            isFair &= Math.abs(shareRatio - 1) <= SHARE_TOLERANCE;
            details.add(String.format(Locale.ROOT, "%s %.0f%%", share.key(), 100 * shareRatio));
        }
        return CheckResult.of("Fair shares", isFair, "of its share of %d admissions: %s", totalAdmissions, details);
    }

    private long countAdmissions(SoakSettings.WeightedKey share) {
        long end = history.getTimestamp(EventType.END);
        return getAdmissions(SoakSettings.SHARED_QUOTA, share.key()).stream()
                .filter(call -> call.startedAt() < Math.min(end, history.getNextFailureStart(call.startedAt())))
                .count();
    }

    private List<AdmittedCall> getAdmissions(String quota, String key) {
        return history.getAdmissions(
                request -> request.quota().equals(quota) && request.key().equals(key));
    }
}
