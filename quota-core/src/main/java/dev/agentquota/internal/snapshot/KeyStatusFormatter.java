package dev.agentquota.internal.snapshot;

import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaSnapshot.Adaptation;
import dev.agentquota.QuotaSnapshot.Use;
import dev.agentquota.internal.config.EnforcementMode;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.limit.Limit;
import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Formats a human-readable explanation of why a key's calls wait, are refused or are admitted.
 *
 * @param waitCause the result of {@link #formatWaitCause}, or null if no call of the key waits
 */
record KeyStatusFormatter(
        EnforcementMode mode,
        List<Adaptation> breakers,
        Optional<Adaptation> backoff,
        @Nullable String waitCause,
        List<String> spentBudgets,
        List<Use> keyUsage,
        List<Use> totalUsage) {
    static final String MISSING_SETTINGS_MESSAGE =
            "Its key-settings source has not answered: calls are refused until it does.";

    static String formatPausedQuotaStatus(List<String> fallbackQuotas) {
        return fallbackQuotas.isEmpty()
                ? "Paused for all keys: calls are refused, unless they have an alternative on another quota."
                : "Paused for all keys: calls with alternatives go to " + String.join(", ", fallbackQuotas)
                        + ", and other calls are refused.";
    }

    /** Names the limit, the quota or the store that a call on {@code quota} waits for. */
    static String formatWaitCause(
            Quota quota, @Nullable BlockReason reason, String storeName, boolean isAwaitingStore) {
        if (isAwaitingStore) {
            return "for a reply from the " + storeName + " store";
        }
        if (reason != null && reason.reason() == Reason.STORE_UNAVAILABLE) {
            return "for the " + storeName + " store, which is unavailable";
        }
        if (reason == null || reason.limit().isEmpty()) {
            return "behind earlier calls";
        }
        String cause = switch (reason.reason()) {
            case PAUSED -> "the end of " + reason.limit();
            case SHED -> "the end of load shedding";
            default ->
                (reason.isKeyScoped()
                                ? "its own limit of "
                                : reason.isKeyOrRunLocal() ? "the limit on runs, " : "the shared limit of ")
                        + reason.limit();
        };
        return "for " + cause
                + (reason.getQuota().equals(quota) ? "" : " on quota " + MessageText.quote(reason.getQuota().name));
    }

    /**
     * Returns the explanation. {@code exceededMaxKeys} is the {@code max-keys} value that locks the key out, or null if
     * it is not locked out.
     */
    String formatStatus(@Nullable Integer exceededMaxKeys) {
        if (mode != EnforcementMode.ENFORCE) {
            return mode == EnforcementMode.PAUSED
                    ? "Paused: every call is refused."
                    : "In shadow mode: calls that its limits would refuse are counted and admitted.";
        }
        if (exceededMaxKeys != null) {
            return "Refused: the key is new, and its tier already has the " + exceededMaxKeys
                    + " active keys that max-keys allows.";
        }
        if (!breakers.isEmpty()) {
            return "Its calls keep failing, so the breaker limits it to "
                    + MessageText.formatNumber(100 * breakers.get(0).factor()) + "% of its limits.";
        }
        if (backoff.isPresent() && backoff.get().factor() == 0) {
            return backoff.get().cause() + ", so backoff has paused the quota: new calls wait or are refused.";
        }
        if (waitCause != null) {
            return "Calls wait " + waitCause + ".";
        }
        return keyUsage.stream()
                .filter(use -> !use.loan() && (isExhausted(use) || spentBudgets.contains(use.limit())))
                .findFirst()
                .map(use -> "Its own limit of " + use.limit() + " (" + use.source() + ") is exhausted: new calls "
                        + (keyUsage.stream()
                                        .anyMatch(loan ->
                                                loan.loan() && loan.unit().equals(use.unit()) && !isExhausted(loan))
                                ? "borrow if the total has spare capacity."
                                : "wait or are refused."))
                .or(() -> totalUsage.stream()
                        .filter(KeyStatusFormatter::isExhausted)
                        .findFirst()
                        .map(use -> "The total of " + use.limit() + " is exhausted: new calls wait or are refused."))
                .or(() -> backoff.map(adaptation -> adaptation.cause() + ", so backoff limits the total to "
                        + MessageText.formatNumber(100 * adaptation.factor())
                        + "% of its limits: calls beyond that wait or are refused."))
                .orElse("Calls pass while capacity remains.");
    }

    private static boolean isExhausted(Use use) {
        boolean countsCalls = use.unit().equals(Limit.REQUESTS) || use.unit().equals(Limit.SLOTS);
        return countsCalls ? use.remaining() < 1 : use.remaining() <= use.capacity() / 100;
    }
}
