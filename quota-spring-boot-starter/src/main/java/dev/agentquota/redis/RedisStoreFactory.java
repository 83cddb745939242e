package dev.agentquota.redis;

import static java.util.Objects.requireNonNull;

import dev.agentquota.store.redis.RedisStore;
import io.lettuce.core.RedisClient;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.resource.ClientResources;
import java.lang.reflect.Field;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import org.springframework.boot.context.properties.source.InvalidConfigurationPropertyValueException;
import org.springframework.data.redis.connection.RedisConfiguration;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration.LettuceClientConfigurationBuilder;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.util.ReflectionUtils;

/**
 * Builds a store with a dedicated client and threads, configured like the application's client. The application's
 * client shuts down early when the context closes, while running calls must still renew and release their slots.
 */
final class RedisStoreFactory {
    private RedisStoreFactory() {}

    static RedisStore createStore(LettuceConnectionFactory template, QuotaRedisProperties properties) {
        RedisConfiguration server = readServerConfiguration(template);
        ClientResources resources = createClientResources(template.getClientConfiguration());
        LettuceConnectionFactory connectionFactory = new LettuceConnectionFactory(
                server, copyClientConfiguration(template.getClientConfiguration(), resources));
        Runnable shutdown = () -> {
            connectionFactory.destroy();
            resources.shutdown(0, 2, TimeUnit.SECONDS).awaitUninterruptibly();
        };
        try {
            connectionFactory.start();
            RedisStore.Builder builder =
                    connectionFactory.getRequiredNativeClient() instanceof RedisClusterClient cluster
                            ? RedisStore.using(cluster)
                            : RedisStore.using((RedisClient) connectionFactory.getRequiredNativeClient());
            properties.applyTo(builder);
            return builder.afterClose(shutdown).build();
        } catch (RuntimeException e) {
            shutdown.run();
            throw e;
        }
    }

    /** The factory's getters return localhost after some of its constructors. Only this field is always correct. */
    static Field getConfigurationField() {
        return requireNonNull(ReflectionUtils.findField(LettuceConnectionFactory.class, "configuration"));
    }

    private static RedisConfiguration readServerConfiguration(LettuceConnectionFactory template) {
        Field field = getConfigurationField();
        ReflectionUtils.makeAccessible(field);
        RedisConfiguration server = (RedisConfiguration) requireNonNull(ReflectionUtils.getField(field, template));
        if (server instanceof RedisStaticMasterReplicaConfiguration) {
            throw new InvalidConfigurationPropertyValueException(
                    "agent-quota.store",
                    "redis",
                    "It cannot tell the primary in a static"
                            + " list of primary and replicas. Use one host, Sentinel or Cluster, or define a RedisStore bean");
        }
        return server;
    }

    private static ClientResources createClientResources(LettuceClientConfiguration template) {
        ClientResources.Builder resources =
                ClientResources.builder().ioThreadPoolSize(2).computationThreadPoolSize(2);
        template.getClientResources()
                .ifPresent(templateResources -> resources
                        .socketAddressResolver(templateResources.socketAddressResolver())
                        .nettyCustomizer(templateResources.nettyCustomizer()));
        return resources.build();
    }

    private static LettuceClientConfiguration copyClientConfiguration(
            LettuceClientConfiguration template, ClientResources resources) {
        LettuceClientConfigurationBuilder client =
                LettuceClientConfiguration.builder().clientResources(resources).commandTimeout(Duration.ofSeconds(10));
        if (template.isUseSsl()) {
            client.useSsl().verifyPeer(template.getVerifyMode());
        }
        if (template.isStartTls()) {
            client.useSsl().startTls();
        }
        template.getClientOptions().ifPresent(client::clientOptions);
        template.getClientName().ifPresent(client::clientName);
        template.getRedisCredentialsProviderFactory().ifPresent(client::redisCredentialsProviderFactory);
        return client.build();
    }
}
