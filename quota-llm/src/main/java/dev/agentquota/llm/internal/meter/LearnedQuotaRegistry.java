package dev.agentquota.llm.internal.meter;

import static java.util.Objects.requireNonNull;

import dev.agentquota.llm.ModelAlternative;
import dev.agentquota.llm.internal.wire.HeaderLookup;
import dev.agentquota.llm.internal.wire.ModelEndpoint;
import dev.agentquota.llm.internal.wire.ModelRequest;
import dev.agentquota.llm.internal.wire.RateLimitHeaders;
import dev.agentquota.spi.QuotaIntegration;
import java.time.Duration;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** Manages the quotas whose limits follow providers' rate limit headers: one for each model, host and API key. */
final class LearnedQuotaRegistry {
    /** Model names may come from an application's users, and a quota is never removed. */
    private static final int MAX_QUOTA_COUNT = 1000;

    /** Leaves enough characters for a hash suffix in the quota name. */
    private static final int MAX_MODEL_NAME_LENGTH = 200;

    private static final Duration NAME_CLAIM_INTERVAL = Duration.ofMinutes(1);

    /** The claim expires so that a replacement API key takes over the quota name of the old key. */
    private static final Duration NAME_CLAIM_TTL = Duration.ofMinutes(10);

    private static final class LearnedQuota {
        final String shard;
        final AtomicLong nextClaimMicros = new AtomicLong(Long.MIN_VALUE);

        volatile Map<String, RateLimitHeaders.ReportedLimit> limitsByUnit = Map.of();

        LearnedQuota(String shard) {
            this.shard = shard;
        }
    }

    private final QuotaIntegration quotas;
    private final Map<String, LearnedQuota> learnedQuotas = new ConcurrentHashMap<>();

    /** The hash of the account that owns each base name, which is a model's quota name without a suffix. */
    private final Map<String, Integer> baseNameOwners = new ConcurrentHashMap<>();

    LearnedQuotaRegistry(QuotaIntegration quotas) {
        this.quotas = quotas;
    }

    /**
     * Returns the name of a request's learned quota, and defines the quota if it is new. Returns null if the request
     * needs none.
     *
     * @param modelQuotas the quotas configured for this model
     * @param otherQuotas the request's other quotas, whose shard the learned quota must share
     */
    @Nullable
    String resolveQuota(
            ModelRequest request,
            ModelRoute route,
            @Nullable HeaderLookup headers,
            List<String> modelQuotas,
            Set<String> otherQuotas) {
        String model = request.model();
        if (model == null || modelQuotas.stream().anyMatch(this::hasTotalRate)) {
            return null;
        }
        boolean registryFull = learnedQuotas.size() >= MAX_QUOTA_COUNT;
        String baseName = "model:" + model.substring(0, Math.min(model.length(), MAX_MODEL_NAME_LENGTH));
        String name = baseName;
        Integer accountHash = null;
        if (route.changesAccount()) {
            name += ":" + getAccountId(route);
        } else if (headers != null && (!registryFull || learnedQuotas.containsKey(name))) {
            accountHash = computeAccountHash(request.host(), headers);
            Integer owner = baseNameOwners.putIfAbsent(baseName, accountHash);
            if (owner != null && !owner.equals(accountHash)) {
                name += ":" + HexFormat.of().toHexDigits(accountHash);
            }
        }
        if (!learnedQuotas.containsKey(name)) {
            if (registryFull) {
                return null;
            }
            registerQuota(
                    name,
                    otherQuotas.isEmpty()
                            ? ""
                            : quotas.getDescriptor(otherQuotas.iterator().next())
                                    .shard());
        }
        if (accountHash != null) {
            renewNameClaim(baseName, accountHash, requireNonNull(learnedQuotas.get(name)));
        }
        return name;
    }

    /**
     * Nodes encounter API keys in different orders, so the store decides which account owns {@code baseName}. No
     * request waits for the result.
     */
    @SuppressWarnings("FutureReturnValueIgnored") // the next renewal retries after a failure
    private void renewNameClaim(String baseName, int accountHash, LearnedQuota quota) {
        long nowMicros = quotas.getTimeSource().nowMicros();
        long dueMicros = quota.nextClaimMicros.get();
        if (nowMicros >= dueMicros
                && quota.nextClaimMicros.compareAndSet(
                        dueMicros, nowMicros + TimeUnit.MICROSECONDS.convert(NAME_CLAIM_INTERVAL))) {
            quotas.claimName(baseName, Integer.toString(accountHash), NAME_CLAIM_TTL)
                    .thenAccept(claimResult ->
                            claimResult.ifPresent(owner -> baseNameOwners.put(baseName, Integer.valueOf(owner))));
        }
    }

    private boolean hasTotalRate(String quota) {
        return quotas.getDescriptor(quota).hasTotalRate();
    }

    /** Depends only on the configuration, so it is the same on every node. */
    private static String getAccountId(ModelRoute route) {
        ModelAlternative alternative = route.alternative();
        if (alternative.name() != null) {
            return alternative.name();
        }
        String apiKey = alternative.apiKey() != null ? alternative.apiKey() : Integer.toString(route.index());
        return HexFormat.of()
                .toHexDigits(computeAccountHash(
                        alternative.baseUrl() == null ? "" : ModelEndpoint.parseHost(alternative.baseUrl()),
                        header -> apiKey));
    }

    private static int computeAccountHash(String host, HeaderLookup headers) {
        return (int) (ApiKeys.computeAccountHash(host, ApiKeys.findKey(headers)) >>> Integer.SIZE);
    }

    private synchronized void registerQuota(String name, String shard) {
        if (!learnedQuotas.containsKey(name)) {
            LearnedQuota quota = new LearnedQuota(shard);
            defineQuota(name, quota);
            learnedQuotas.put(name, quota);
        }
    }

    /** Sets the quota's total rate to the limits in {@code rateLimits}. A limit that the headers omit is unchanged. */
    void applyReportedLimits(String name, List<RateLimitHeaders.ReportedLimit> rateLimits) {
        LearnedQuota quota = requireNonNull(learnedQuotas.get(name));
        for (RateLimitHeaders.ReportedLimit rateLimit : rateLimits) {
            RateLimitHeaders.ReportedLimit known = quota.limitsByUnit.get(rateLimit.unit());
            if (rateLimit.limit() > 0
                    && (known == null
                            || known.limit() != rateLimit.limit()
                            || known.periodSeconds() != rateLimit.periodSeconds())) {
                updateLimits(name, quota, rateLimits);
                return;
            }
        }
    }

    private synchronized void updateLimits(
            String name, LearnedQuota quota, List<RateLimitHeaders.ReportedLimit> rateLimits) {
        Map<String, RateLimitHeaders.ReportedLimit> newLimits = new TreeMap<>(quota.limitsByUnit);
        rateLimits.stream()
                .filter(rateLimit -> rateLimit.limit() > 0)
                .forEach(rateLimit -> newLimits.put(rateLimit.unit(), rateLimit));
        quota.limitsByUnit = newLimits;
        defineQuota(name, quota);
    }

    private void defineQuota(String name, LearnedQuota quota) {
        quotas.redefine(name, spec -> {
            spec.set("backoff", "true");
            if (!quota.shard.isEmpty()) {
                spec.set("shard", quota.shard);
            }
            if (!quota.limitsByUnit.isEmpty()) {
                spec.totalRate(quota.limitsByUnit.values().stream()
                        .map(limit -> limit.limit() + " " + limit.unit() + "/" + limit.periodSeconds() + "s")
                        .collect(Collectors.joining(", ")));
            }
        });
    }
}
