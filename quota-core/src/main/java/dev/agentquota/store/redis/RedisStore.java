package dev.agentquota.store.redis;

import dev.agentquota.store.redis.connection.RedisKeyLayout;
import dev.agentquota.store.remote.RemoteStore;
import dev.agentquota.store.remote.RemoteStoreBuilder;
import dev.agentquota.store.remote.protocol.RemoteSettings;
import dev.agentquota.store.remote.protocol.StoreBackend;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.cluster.RedisClusterClient;
import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * Stores usage in Redis 6.2 or later, or Valkey, so that limits, concurrency slots and overrides are shared between
 * processes.
 *
 * <pre>{@code
 * RedisClient client = RedisClient.create("redis://localhost");
 * Quotas quotas = Quotas.builder()
 *     .store(RedisStore.using(client).afterClose(client::shutdown).build())
 *     .quota("llm", q -> q.totalRate("500/min"))
 *     .build();
 * }</pre>
 *
 * <p>The store opens two connections of its own, and replaces them when they fail. Building the quotas waits up to ten
 * seconds for Redis and then continues without it. While Redis is unavailable, each quota's {@code on-store-failure}
 * applies.
 */
public final class RedisStore extends RemoteStore {
    private final AbstractRedisClient client;
    private final String prefix;
    private final RemoteSettings settings;
    private final boolean allowsEviction;
    private volatile @Nullable RedisBackend backend;

    private RedisStore(AbstractRedisClient client, String prefix, boolean allowsEviction, RemoteSettings settings) {
        super(settings);
        this.allowsEviction = allowsEviction;
        this.client = client;
        this.prefix = prefix;
        this.settings = settings;
    }

    /**
     * Returns a builder for a store on a standalone server or Sentinel. {@code client} must have been created with a
     * URI.
     */
    public static Builder using(RedisClient client) {
        return new Builder(client);
    }

    /** Returns a builder for a store on Redis Cluster. */
    public static Builder using(RedisClusterClient client) {
        return new Builder(client);
    }

    @Override
    protected StoreBackend createBackend(long nodeId, StoreBackend.Listener listener) {
        backend = new RedisBackend(
                client, new RedisKeyLayout(prefix), settings, nodeId, listener, this::getHost, this::close);
        return backend;
    }

    @Override
    public boolean partitionsByShard() {
        return true;
    }

    @Override
    public void checkCostBudgetSupport(String quota) {
        if (backend != null && !allowsEviction) {
            backend.requireNoEviction(quota);
        }
    }

    /** Returns this node's connection status. Never blocks. */
    public Status status() {
        Health health = health();
        return new Status(health.reachable(), health.nodes(), health.outages(), health.failure());
    }

    /**
     * A node's connection status.
     *
     * @param reachable whether Redis responds for every shard in use
     * @param nodes the last known node count, including this node; 0 if this node has never reached Redis
     * @param outages how many times a shard has become unavailable
     * @param failure why Redis is unreachable, or null if it is reachable
     */
    public record Status(
            boolean reachable,
            int nodes,
            long outages,
            @Nullable String failure) {}

    /** Builds a {@link RedisStore}. Its methods throw {@link IllegalArgumentException} for a value out of range. */
    public static final class Builder extends RemoteStoreBuilder<Builder> {
        private final AbstractRedisClient client;
        private String prefix = "agent-quota";
        private boolean allowsEviction;

        private Builder(AbstractRedisClient client) {
            super("Redis", Duration.ofMillis(250));
            this.client = client;
        }

        /**
         * Sets the prefix of every Redis key; by default {@code agent-quota}. Nodes with the same prefix share their
         * quotas.
         */
        public Builder prefix(String prefix) {
            String normalizedPrefix = prefix.strip().replaceFirst(":$", "");
            if (normalizedPrefix.isEmpty() || normalizedPrefix.contains("{") || normalizedPrefix.contains("}")) {
                throw new IllegalArgumentException(
                        "The prefix '" + prefix
                                + "' must not be blank or have braces, which would choose the Cluster slot. Use a quota's 'shard' for that");
            }
            this.prefix = normalizedPrefix;
            return this;
        }

        /** Lets quotas with cost budgets start on a Redis whose {@code maxmemory-policy} evicts keys; by default false. */
        public Builder allowEviction(boolean allowEviction) {
            allowsEviction = allowEviction;
            return this;
        }

        /** Builds the store, which connects when the quotas are built. */
        public RedisStore build() {
            return new RedisStore(client, prefix, allowsEviction, buildSettings());
        }
    }
}
