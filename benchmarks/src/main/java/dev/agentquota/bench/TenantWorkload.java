package dev.agentquota.bench;

import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSpec;
import dev.agentquota.Quotas;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.spi.Settlement;
import io.github.bucket4j.Bucket;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.BooleanSupplier;
import java.util.function.LongFunction;
import java.util.stream.IntStream;

/** A multi-tenant billing workload for shared stores, implemented with a quota named {@code q} and with Bucket4j. */
final class TenantWorkload {
    private static final QuotaRequest REQUEST = QuotaRequest.of("q");
    private static final int ACTIVE_TENANT_COUNT = 1000;

    private TenantWorkload() {}

    static void configureBudgets(QuotaSpec quota) {
        quota.perKeyRate("1M usd/month").totalRate("100M usd/month");
    }

    /** Returns a call that picks a random tenant, reserves 0.03 usd and settles 0.01 usd. */
    static BooleanSupplier createSpendCall(Quotas quotas) {
        return selectRandomTenant(key -> {
            QuotaRequest request = REQUEST.key("k" + key).cost("usd", 0.03);
            return () -> {
                try (Permit permit = quotas.acquire(request)) {
                    permit.settle("usd", 0.01);
                    return true;
                }
            };
        });
    }

    /** Returns the equivalent call on a tenant bucket and a total bucket, without a ledger. */
    static BooleanSupplier createSpendCall(LongFunction<Bucket> buckets) {
        Bucket total = buckets.apply(-1);
        return selectRandomTenant(key -> {
            Bucket tenant = buckets.apply(key);
            return () -> {
                boolean admitted = tenant.tryConsume(3) && total.tryConsume(3);
                tenant.addTokens(2);
                total.addTokens(2);
                return admitted;
            };
        });
    }

    static void configureModelLimits(QuotaSpec quota) {
        quota.perKeyRate("1M usd/month")
                .totalRate("100M usd/month, 1000000M tokens/min")
                .totalConcurrency(1000);
    }

    /** Like {@link #createSpendCall(Quotas)}, with tokens and a slot, settled together as a model request is. */
    static BooleanSupplier createModelCall(Quotas quotas) {
        QuotaIntegration integration = QuotaIntegration.of(quotas);
        return selectRandomTenant(key -> {
            QuotaRequest request = REQUEST.key("k" + key).cost("usd", 0.03).cost("tokens", 3000);
            return () -> {
                try (Permit permit = quotas.acquire(request)) {
                    integration.settle(permit, new Settlement("usd", 0.01, 0.01), new Settlement("tokens", 1200, 1200));
                    return true;
                }
            };
        });
    }

    /** Returns the equivalent call, with a third bucket for tokens and no slot. */
    static BooleanSupplier createModelCall(LongFunction<Bucket> buckets) {
        BooleanSupplier spendCall = createSpendCall(buckets);
        Bucket tokens = buckets.apply(-2);
        tokens.tryConsume(1);
        return () -> {
            boolean admitted = tokens.tryConsume(3) && spendCall.getAsBoolean();
            tokens.addTokens(2);
            return admitted;
        };
    }

    private static BooleanSupplier selectRandomTenant(LongFunction<BooleanSupplier> callFactory) {
        List<BooleanSupplier> calls = IntStream.range(0, ACTIVE_TENANT_COUNT)
                .mapToObj(callFactory::apply)
                .toList();
        // Creates the buckets first: with batching, Bucket4j fails calls that race to create one.
        if (!calls.stream().allMatch(BooleanSupplier::getAsBoolean)) {
            throw new IllegalStateException("A first call was refused");
        }
        return () -> calls.get(ThreadLocalRandom.current().nextInt(ACTIVE_TENANT_COUNT))
                .getAsBoolean();
    }
}
