package dev.agentquota.autoconfigure;

import dev.agentquota.Priority;
import dev.agentquota.support.Internal;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.springframework.boot.context.properties.bind.DataObjectPropertyName;

/**
 * The schema of an entry of {@code agent-quota.quotas}, which IDEs use for completion and documentation. Nothing is
 * bound to it, but its components distinguish sections from settings and define the names of environment variables.
 *
 * @param keyBy Caller attribute that is the key of calls that specify none.
 * @param keySettings Name of the KeySettingsSource bean that supplies each key's settings.
 * @param perRun Limit for each run, such as 50 requests, 2 usd.
 * @param total Limits on all keys together.
 * @param perKey Limits on each key.
 * @param tiers Overrides of per-key, by tier name.
 * @param keys Overrides of per-key and the tier, by exact key name.
 * @param reserve Fraction of total that lower-priority calls cannot use, such as 10%.
 * @param maxWait Maximum wait, with its unit. The default is 30s.
 * @param maxQueue Maximum number of waiting calls on a node. The default is 10,000.
 * @param maxKeys Maximum number of live keys. The default is agent-quota.max-keys.
 * @param aging Wait time that raises a call by one priority. The default is 10s.
 * @param borrowFloor Fraction of total that must be free for a key to borrow. The default is 20%.
 * @param mode Whether the limits are enforced, only counted, or admit nothing.
 * @param shed Shedding of lower-priority calls under load.
 * @param breaker Reduction of the limits of a key whose calls keep failing.
 * @param targetQueueDelay With "total.concurrency: auto", the delay to allow in the server's own queue. The default is 500ms.
 * @param kvCache The size of the server's KV cache, such as "460k tokens". A new run waits until it fits beside the active runs.
 * @param backoff Whether to pause and slow down on the provider's 429, 503 or 529.
 * @param shard Name of the Redis Cluster slot that holds the quota.
 * @param onStoreFailure How calls are decided while the shared store is unreachable. The default is local.
 * @param ledger Whether daily spend is recorded. The default is true with a cost budget.
 * @param reservationTimeout How long a call may stay open before it is charged its estimate. The default is 15min.
 * @param alertAt Fractions of a budget at which a BudgetAlertEvent is published, or none. The default is 80%, 100%.
 */
@Internal
public record QuotaSettings(
        KeyBy keyBy,
        String keySettings,
        List<String> perRun,
        Total total,
        Share perKey,
        Map<String, Share> tiers,
        Map<String, Key> keys,
        Reserve reserve,
        String maxWait,
        int maxQueue,
        int maxKeys,
        String aging,
        String borrowFloor,
        Mode mode,
        Shed shed,
        Breaker breaker,
        boolean backoff,
        String targetQueueDelay,
        String kvCache,
        String shard,
        OnStoreFailure onStoreFailure,
        boolean ledger,
        String reservationTimeout,
        List<String> alertAt) {

    /**
     * Returns the setting paths of {@code recordType}, such as {@code per-key.rate}, excluding those under tiers and
     * keys.
     */
    static Stream<String> getSettingPaths(Class<?> recordType) {
        return Stream.of(recordType.getRecordComponents())
                .filter(field -> field.getType() != Map.class)
                .flatMap(field -> {
                    String name = DataObjectPropertyName.toDashedForm(field.getName());
                    return field.getType().isRecord()
                            ? getSettingPaths(field.getType()).map(path -> name + "." + path)
                            : Stream.of(name);
                });
    }

    static boolean isSection(String name) {
        return Stream.of(QuotaSettings.class.getRecordComponents())
                .anyMatch(field -> field.getName().equalsIgnoreCase(name)
                        && (field.getType().isRecord() || field.getType() == Map.class));
    }

    enum KeyBy {
        AGENT,
        TENANT,
        USER
    }

    enum Mode {
        ENFORCE,
        SHADOW,
        PAUSED
    }

    enum OnStoreFailure {
        LOCAL,
        DENY,
        ALLOW
    }

    record Total(List<String> rate, String concurrency) {}

    record Share(
            List<String> rate,
            String concurrency,
            String borrow,
            Priority priority,
            double weight,
            Mode mode,
            int renewsOn,
            List<String> perRun) {}

    record Key(
            String tier,
            List<String> rate,
            String concurrency,
            String borrow,
            Priority priority,
            double weight,
            Mode mode,
            int renewsOn,
            List<String> perRun) {}

    record Reserve(String critical, String high, String normal, String low) {}

    record Shed(String above, String signal) {}

    record Breaker(String failureRate, int minCalls, String window) {}
}
