package dev.agentquota.internal.permit;

import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.ProviderError;
import dev.agentquota.internal.call.InternalFieldAccess;
import dev.agentquota.internal.config.QuotaCatalog;
import dev.agentquota.internal.schedule.RunningCall;
import dev.agentquota.spi.Settlement;
import dev.agentquota.store.Costs;
import java.time.Duration;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** The operations on permits that only frameworks call. */
public final class PermitExtensions {
    private PermitExtensions() {}

    public static void settle(Permit permit, Settlement... settlements) {
        if (permit instanceof HeldPermit heldPermit) {
            heldPermit.settle(toCosts(settlements));
        }
    }

    public static Costs toCosts(Settlement... settlements) {
        Costs actual = Costs.NONE;
        for (Settlement settlement : settlements) {
            actual = actual.with(settlement.unit(), settlement.rateAmount(), settlement.budgetAmount());
        }
        return actual;
    }

    public static void setResponseId(Permit permit, String responseId) {
        if (permit instanceof HeldPermit heldPermit) {
            heldPermit.setResponseId(responseId);
        }
    }

    public static void detach(Permit permit, String responseId) {
        if (permit instanceof HeldPermit heldPermit) {
            heldPermit.detach(responseId);
        } else {
            permit.close();
        }
    }

    public static void markEstimated(Permit permit) {
        if (permit instanceof HeldPermit heldPermit) {
            heldPermit.markEstimated();
        }
    }

    public static void closeAtFixedCost(Permit permit) {
        if (permit instanceof HeldPermit heldPermit) {
            heldPermit.closeAtFixedCost();
        } else {
            permit.close();
        }
    }

    public static Optional<Duration> failOnQuotas(Permit permit, Set<String> quotas, Throwable error) {
        return permit instanceof HeldPermit heldPermit
                ? heldPermit.failOnQuotas(quotas, error).map(ProviderError::retryAfter)
                : Optional.empty();
    }

    public static Set<String> getAncestorTokenCostQuotas(Caller caller, QuotaCatalog catalog) {
        if (InternalFieldAccess.getCostBearingAncestors(caller).isEmpty()) {
            return Set.of();
        }
        return InternalFieldAccess.getCostBearingAncestors(caller).stream()
                .flatMap(ancestor -> ancestor.get() instanceof RunningCall call && !call.isClosed()
                        ? call.getQuotasWithTokenCosts()
                        : Stream.empty())
                // Another engine may have a quota of the same name.
                .filter(quota -> quota.equals(catalog.findQuota(quota.name)))
                .map(quota -> quota.name)
                .collect(Collectors.toSet());
    }
}
