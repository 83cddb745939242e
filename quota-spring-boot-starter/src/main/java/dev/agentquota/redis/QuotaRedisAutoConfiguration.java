package dev.agentquota.redis;

import dev.agentquota.autoconfigure.QuotaProperties;
import dev.agentquota.remote.RemoteStoreConfiguration;
import dev.agentquota.remote.StoreTypeCondition;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.redis.RedisStore;
import java.util.stream.StreamSupport;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;
import org.springframework.aot.hint.RuntimeHints;
import org.springframework.aot.hint.RuntimeHintsRegistrar;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.context.properties.source.ConfigurationPropertyName;
import org.springframework.boot.context.properties.source.ConfigurationPropertySources;
import org.springframework.boot.context.properties.source.ConfigurationPropertyState;
import org.springframework.boot.context.properties.source.InvalidConfigurationPropertyValueException;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Conditional;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.ImportRuntimeHints;
import org.springframework.core.env.Environment;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** With {@code agent-quota.store=redis}, provides a {@link RedisStore} unless there is a {@link QuotaStore} bean. */
@AutoConfiguration
@EnableConfigurationProperties(QuotaRedisProperties.class)
@Import(RemoteStoreConfiguration.class)
public final class QuotaRedisAutoConfiguration {
    private static final String LETTUCE_CLASS_NAME = "io.lettuce.core.RedisClient";
    private static final String SPRING_DATA_CLASS_NAME =
            "org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory";

    /**
     * Nested configurations are processed first, so this is reached only if the conditions of {@link
     * StoreConfiguration} did not match.
     */
    @Bean
    @Conditional(RedisStoreCondition.class)
    @ConditionalOnMissingBean
    @SuppressWarnings("DoNotCallSuggester") // Spring calls it in order to fail startup
    QuotaStore quotaStoreWithoutLettuce() {
        throw new InvalidConfigurationPropertyValueException(
                "agent-quota.store",
                "redis",
                "It needs Spring Data Redis and Lettuce."
                        + " Add the dependency org.springframework.boot:spring-boot-starter-data-redis");
    }

    @Bean
    @ConditionalOnMissingBean(QuotaStore.class)
    SmartInitializingSingleton quotaStoreReminder(Environment environment, ListableBeanFactory beans) {
        return () -> {
            boolean redisConfigured = beans.containsBean("redisConnectionFactory") || hasRedisProperties(environment);
            if (redisConfigured && StoreTypeCondition.isStoreUnset(environment)) {
                LogFactory.getLog(QuotaRedisAutoConfiguration.class)
                        .warn("Redis is configured but agent-quota.store is not set, so limits are per node."
                                + " Set it to redis to share them, or to file to keep them per node."
                                + " With local, budgets are also lost at each restart");
            }
        };
    }

    private static boolean hasRedisProperties(Environment environment) {
        ConfigurationPropertyName redis = ConfigurationPropertyName.of("spring.data.redis");
        return StreamSupport.stream(
                        ConfigurationPropertySources.get(environment).spliterator(), false)
                .anyMatch(source -> source.containsDescendantOf(redis) == ConfigurationPropertyState.PRESENT);
    }

    static final class RedisStoreCondition extends StoreTypeCondition {
        RedisStoreCondition() {
            super(QuotaProperties.Store.REDIS);
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(name = {LETTUCE_CLASS_NAME, SPRING_DATA_CLASS_NAME})
    @Conditional(RedisStoreCondition.class)
    @ConditionalOnMissingBean(QuotaStore.class)
    @ImportRuntimeHints(Hints.class)
    static final class StoreConfiguration {
        @Bean
        RedisStore quotaStore(ObjectProvider<LettuceConnectionFactory> factories, QuotaRedisProperties properties) {
            LettuceConnectionFactory factory = factories.getIfUnique();
            if (factory == null) {
                throw new InvalidConfigurationPropertyValueException(
                        "agent-quota.store",
                        "redis",
                        "It needs one primary"
                                + " LettuceConnectionFactory bean. Add spring-boot-starter-data-redis, and leave"
                                + " spring.data.redis.client-type at lettuce");
            }
            return RedisStoreFactory.createStore(factory, properties);
        }
    }

    static final class Hints implements RuntimeHintsRegistrar {
        @Override
        public void registerHints(RuntimeHints hints, @Nullable ClassLoader classLoader) {
            hints.resources().registerPattern("dev/agentquota/store/redis/*.lua");
            hints.reflection().registerField(RedisStoreFactory.getConfigurationField());
        }
    }
}
