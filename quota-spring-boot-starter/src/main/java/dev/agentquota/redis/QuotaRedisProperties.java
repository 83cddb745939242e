package dev.agentquota.redis;

import dev.agentquota.limit.LimitGrammar;
import dev.agentquota.remote.StoreProperty;
import dev.agentquota.store.redis.RedisStore;
import dev.agentquota.support.Internal;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;

/**
 * The settings of the Redis store. Durations are strings, because Boot would read a number without a unit as
 * milliseconds.
 *
 * @param prefix Prefix of every Redis key. Applications with the same prefix share their quotas.
 * @param timeout How long a call waits for Redis before its quota's on-store-failure applies.
 * @param lease How long the slots of a failed node remain held.
 * @param clock Time source of the store. Use client for services that reject TIME in scripts.
 * @param allowEviction Whether quotas with cost budgets may start on a Redis whose maxmemory-policy evicts keys.
 */
@ConfigurationProperties(prefix = "agent-quota.redis", ignoreUnknownFields = false)
@Internal
public record QuotaRedisProperties(
        @DefaultValue("agent-quota") String prefix,
        @DefaultValue("250ms") String timeout,
        @DefaultValue("15s") String lease,
        @DefaultValue("redis") Clock clock,
        @DefaultValue("false") boolean allowEviction) {

    /** The time source of the store. */
    public enum Clock {
        REDIS,
        CLIENT
    }

    void applyTo(RedisStore.Builder builder) {
        StoreProperty.apply("redis.prefix", prefix, builder::prefix);
        StoreProperty.apply("redis.timeout", timeout, text -> builder.timeout(LimitGrammar.parseDuration(text)));
        StoreProperty.apply("redis.lease", lease, text -> builder.lease(LimitGrammar.parseDuration(text)));
        builder.clientClock(clock == Clock.CLIENT).allowEviction(allowEviction);
    }
}
