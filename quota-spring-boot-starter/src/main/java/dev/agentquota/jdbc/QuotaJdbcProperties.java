package dev.agentquota.jdbc;

import dev.agentquota.limit.LimitGrammar;
import dev.agentquota.remote.StoreProperty;
import dev.agentquota.store.jdbc.JdbcStore;
import dev.agentquota.support.Internal;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;

/**
 * The settings of the jdbc store. Durations are strings, because Boot would read a number without a unit as
 * milliseconds.
 *
 * @param initializeSchema When to create missing tables: always, never, or in an embedded database.
 * @param tablePrefix Prefix of every table name. Applications with the same tables share their quotas.
 * @param timeout How long a call waits for a transaction before its quota's on-store-failure applies.
 * @param lease How long the slots of a failed node remain held.
 * @param clock Time source of the store. Use client for tests with a ManualTimeSource.
 */
@ConfigurationProperties(prefix = "agent-quota.jdbc", ignoreUnknownFields = false)
@Internal
public record QuotaJdbcProperties(
        @DefaultValue("embedded") JdbcStore.InitializeSchema initializeSchema,
        @DefaultValue("agent_quota_") String tablePrefix,
        @DefaultValue("1s") String timeout,
        @DefaultValue("15s") String lease,
        @DefaultValue("database") Clock clock) {

    /** The time source of the store. */
    public enum Clock {
        DATABASE,
        CLIENT
    }

    JdbcStore.Builder applyTo(JdbcStore.Builder builder) {
        StoreProperty.apply("jdbc.table-prefix", tablePrefix, builder::tablePrefix);
        StoreProperty.apply("jdbc.timeout", timeout, text -> builder.timeout(LimitGrammar.parseDuration(text)));
        StoreProperty.apply("jdbc.lease", lease, text -> builder.lease(LimitGrammar.parseDuration(text)));
        return builder.initializeSchema(initializeSchema).clientClock(clock == Clock.CLIENT);
    }
}
