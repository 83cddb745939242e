package dev.agentquota.web.rule;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Caller;
import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSnapshot.Use;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import org.springframework.http.HttpStatus;

/**
 * The caller and the quota request that the matching path rules derive from one HTTP request.
 *
 * @param caller the caller for all downstream calls
 * @param request one combined request for the quotas of all the rules
 * @param keyedByCaller whether some rule has no key of its own
 */
public record HttpCall(Caller caller, QuotaRequest request, boolean keyedByCaller) {

    /**
     * Reads the keys of the rules from the request.
     *
     * @param rules at least one rule, most specific first
     * @param resolvedCaller the result of the application's resolver, which overrides the rules
     * @param outerCaller the caller that was current when the request arrived
     * @throws BadKeyException if a key is missing or too long
     */
    public static HttpCall of(
            List<PathRule> rules, HttpRequestInfo requestInfo, Caller resolvedCaller, Caller outerCaller) {
        QuotaRequest request = null;
        String tenant = null;
        String address = null;
        String tier = null;
        Duration maxWait = null;
        boolean keyedByCaller = false;
        for (PathRule rule : rules) {
            String key = rule.extractKey(requestInfo);
            keyedByCaller |= key == null;
            if (rule.keyExtractor() instanceof RequestKeyExtractor.Ip) {
                address = key;
            } else if (tenant == null) {
                tenant = key;
            }
            if (tier == null && rule.tierHeader() != null) {
                tier = requestInfo.header().apply(rule.tierHeader());
            }
            if (rule.maxWait() != null
                    && (maxWait == null || rule.maxWait().compareTo(maxWait) < 0)
                    && !rule.isInShadowMode().getAsBoolean()) {
                maxWait = rule.maxWait();
            }
            QuotaRequest ruleRequest = rule.request().key(key);
            request = request == null ? ruleRequest : request.and(ruleRequest);
        }
        // An address is the least specific identity, so it is the tenant only if there is no other.
        Caller ruleCaller = Caller.none().withTenant(tenant).withTier(tier).withMaxWait(maxWait);
        Caller caller =
                checkKeyLengths(resolvedCaller).mergeWithOuter(ruleCaller).mergeWithOuter(outerCaller);
        if (caller.tenant() == null) {
            caller = caller.withTenant(address);
        }
        return new HttpCall(caller, requireNonNull(request).caller(caller), keyedByCaller);
    }

    /** Whether any of these limits is a concurrency limit. */
    public static boolean holdsSlot(List<Use> utilizations) {
        for (Use utilization : utilizations) {
            if (utilization.period() == null) {
                return true;
            }
        }
        return false;
    }

    /** Validates a resolver's caller, whose names come from the request and may exceed the maximum key length. */
    public static Caller checkKeyLengths(Caller resolvedCaller) {
        RequestKeyExtractor.checkLength(Objects.toString(resolvedCaller.tenant(), ""), "The caller's tenant");
        RequestKeyExtractor.checkLength(Objects.toString(resolvedCaller.agent(), ""), "The caller's agent");
        if (resolvedCaller.user() != null) {
            RequestKeyExtractor.checkLength(
                    Objects.toString(resolvedCaller.tenant(), "") + "/" + resolvedCaller.user(),
                    "The caller's tenant and user together");
        }
        return resolvedCaller;
    }

    /** Converts the engine's exception to a 400 error if the cause is a resolver that supplied no key. */
    public RuntimeException translateException(IllegalArgumentException error) {
        return keyedByCaller
                        && !(error instanceof QuotaConfigurationException)
                        && (caller.tenant() == null || caller.agent() == null || caller.user() == null)
                ? new BadKeyException(HttpStatus.BAD_REQUEST, "The request does not identify the caller", error)
                : error;
    }
}
