package dev.agentquota.remote;

import dev.agentquota.QuotaSnapshot;
import dev.agentquota.Quotas;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitGrammar;
import dev.agentquota.limit.WindowCalendar;
import dev.agentquota.store.remote.RemoteStore;
import java.util.List;
import java.util.Locale;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.health.contributor.Health;
import org.springframework.boot.health.contributor.HealthIndicator;

/** Reports UP while at least one quota can admit calls, with or without the store. */
final class RemoteStoreHealthIndicator implements HealthIndicator {
    private final @Nullable RemoteStore store;
    private final Quotas quotas;

    RemoteStoreHealthIndicator(@Nullable RemoteStore store, Quotas quotas) {
        this.store = store;
        this.quotas = quotas;
    }

    @Override
    public Health health() {
        if (store == null) {
            return Health.up().withDetail("store", "the application's own").build();
        }
        RemoteStore.Health status = store.health();
        Health.Builder health = Health.up()
                .withDetail(store.name().toLowerCase(Locale.ROOT), status.reachable() ? "reachable" : "unreachable")
                .withDetail("nodes", status.nodes());
        String failure = status.failure();
        if (failure == null) {
            return health.build();
        }
        List<QuotaSnapshot> snapshots = quotas.snapshots();
        List<String> refusingQuotas = snapshots.stream()
                .filter(quota -> !store.reaches(getSetting(quota, "shard", "")) && refusesAllCalls(quota, status))
                .map(QuotaSnapshot::name)
                .toList();
        health.withDetail("error", failure).withDetail("refusing", refusingQuotas);
        return (!snapshots.isEmpty() && refusingQuotas.size() == snapshots.size() ? health.down() : health).build();
    }

    private static boolean refusesAllCalls(QuotaSnapshot quota, RemoteStore.Health status) {
        String onFailure = getSetting(quota, "on-store-failure", hasCostBudget(quota) ? "deny" : "local");
        return onFailure.equalsIgnoreCase("deny") || (onFailure.equalsIgnoreCase("local") && status.nodes() == 0);
    }

    private static boolean hasCostBudget(QuotaSnapshot quota) {
        return Stream.concat(quota.total().stream().map(QuotaSnapshot.Use::limit), quota.perKey().stream())
                .filter(limit -> !limit.startsWith("concurrency"))
                .flatMap(rate -> LimitGrammar.parseRates(rate, WindowCalendar.UTC).limits().stream())
                .anyMatch(Limit::isCostBudget);
    }

    private static String getSetting(QuotaSnapshot quota, String name, String defaultValue) {
        return quota.settings().getOrDefault(name, defaultValue).strip();
    }
}
