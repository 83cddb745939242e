package dev.agentquota.autoconfigure;

import dev.agentquota.support.Internal;
import java.time.ZoneId;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;

/**
 * The settings that apply to all quotas.
 *
 * @param enabled Whether quotas are enforced. If false, every call is admitted and nothing is counted.
 * @param store Where usage is stored. The default is file if a quota has a budget or key-settings, and otherwise local.
 * @param file Settings of the file store.
 * @param zone Time zone of fixed windows and budgets.
 * @param maxKeys Maximum number of live keys of each quota that does not set its own max-keys.
 * @param maxBlockedThreads Maximum number of servlet threads that wait at once. The default is half of the container's
 *     threads.
 * @param ledger Settings of the ledger.
 * @param units Units that are defined by another unit, such as points: 0.008 usd.
 * @param rules Quotas applied to HTTP paths or to methods without annotations.
 */
@ConfigurationProperties("agent-quota")
@Internal
public record QuotaProperties(
        @DefaultValue("true") boolean enabled,
        @Nullable Store store,
        @DefaultValue File file,
        @DefaultValue("UTC") ZoneId zone,
        @DefaultValue("1000000") int maxKeys,
        @Nullable Integer maxBlockedThreads,
        @DefaultValue Ledger ledger,
        @DefaultValue Map<String, String> units,
        @DefaultValue List<Rule> rules) {

    /** Where usage is stored. */
    public enum Store {
        LOCAL,
        FILE,
        JDBC,
        REDIS
    }

    /**
     * The settings of the file store.
     *
     * @param directory Directory of the store's files. The default is .agent-quota/ followed by
     *     spring.application.name.
     */
    public record File(@Nullable String directory) {}

    /**
     * The settings of the ledger.
     *
     * @param retention How long totals are retained, such as 400d. A number without a unit is days. The default is
     *     unlimited, but 100 days on redis and local.
     * @param recordRetention How long usage records are retained. A number without a unit is days. The default is 35d.
     * @param maxRecords Maximum number of usage records of each quota. The default is 100,000 on local and redis,
     *     5,000,000 on file, and unlimited on jdbc.
     */
    public record Ledger(
            @Nullable String retention,
            @Nullable String recordRetention,
            @Nullable String maxRecords) {}

    /**
     * A quota applied without an annotation, by either a path or a pointcut.
     *
     * @param quota Name of the quota.
     * @param path Pattern of the HTTP requests to limit.
     * @param pointcut AspectJ expression of the methods to limit.
     * @param key For a path: ip, user or header:NAME. It becomes the caller's tenant.
     * @param tier For a path: header:NAME.
     * @param maxWait Maximum wait, with its unit.
     */
    public record Rule(
            @Nullable String quota,
            @Nullable String path,
            @Nullable String pointcut,
            @Nullable String key,
            @Nullable String tier,
            @Nullable String maxWait) {}
}
