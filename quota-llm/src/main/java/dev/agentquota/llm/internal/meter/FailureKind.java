package dev.agentquota.llm.internal.meter;

import dev.agentquota.spi.ProviderResponseException;
import java.util.function.BooleanSupplier;

/** Why an attempt failed. It decides separately whether the request may be sent again and whether the route is unhealthy. */
enum FailureKind {
    /** Status 429 or 5xx, or no connection. */
    UNAVAILABLE(true, true),
    /** An authentication or billing error for a key that the application configured. */
    ACCOUNT_UNUSABLE(true, true),
    /** The same error for a key that was given with the request, such as a customer's own. */
    REQUEST_KEY_UNUSABLE(false, true),
    /** A timeout, a broken connection or an error after output. The model may have run. */
    INTERRUPTED(false, true),
    /** Another 4xx status from an alternative, which may just not support the request. */
    REJECTED_BY_ALTERNATIVE(true, false),
    /** A cancellation, or a fault of the request. */
    FINAL(false, false);

    final boolean allowsFailover;
    final boolean startsCooldown;

    FailureKind(boolean allowsFailover, boolean startsCooldown) {
        this.allowsFailover = allowsFailover;
        this.startsCooldown = startsCooldown;
    }

    static FailureKind ofStatus(int status, String errorText, ModelRoute route, BooleanSupplier hasConfiguredKey) {
        // Gemini answers an invalid key, and Anthropic an empty account, with status 400.
        if (status == 401
                || status == 402
                || (status < 500
                        && (ProviderResponseException.isBillingError(errorText)
                                || errorText.contains("API_KEY_INVALID")))) {
            return route.changesAccount() || hasConfiguredKey.getAsBoolean() ? ACCOUNT_UNUSABLE : REQUEST_KEY_UNUSABLE;
        }
        if (status == 429 || status >= 500) {
            return UNAVAILABLE;
        }
        return status >= 400 && !route.isPrimary() ? REJECTED_BY_ALTERNATIVE : FINAL;
    }
}
