package dev.agentquota.autoconfigure;

import dev.agentquota.aop.QuotaMethodPostProcessor;
import dev.agentquota.aop.model.QuotaSetupException;
import dev.agentquota.store.QuotaStore;
import java.util.Locale;
import org.jspecify.annotations.Nullable;
import org.springframework.aot.AotDetector;
import org.springframework.beans.factory.BeanFactoryUtils;
import org.springframework.beans.factory.ListableBeanFactory;

/**
 * Spring AOT evaluates conditions at build time, so a property that selects beans has no effect at run time. This fails
 * startup if such a property disagrees with the beans that were built.
 */
final class AotSettingsValidator {
    private AotSettingsValidator() {}

    static void checkBeansMatchProperties(QuotaProperties properties, ListableBeanFactory beans) {
        if (!AotDetector.useGeneratedArtifacts() || !properties.enabled()) {
            return;
        }
        if (!hasBean(beans, QuotaMethodPostProcessor.class)) {
            throw createMismatchException("agent-quota.enabled", "true", "false");
        }
        QuotaProperties.Store builtStore = findBuiltStore(beans);
        boolean isSharedStoreConfigured =
                properties.store() == QuotaProperties.Store.JDBC || properties.store() == QuotaProperties.Store.REDIS;
        if (builtStore != null
                ? builtStore != properties.store()
                : isSharedStoreConfigured && !hasBean(beans, QuotaStore.class)) {
            throw createMismatchException(
                    "agent-quota.store",
                    properties.store() == null ? "not set" : formatStore(properties.store()),
                    builtStore == null ? "no shared store" : formatStore(builtStore));
        }
    }

    private static boolean hasBean(ListableBeanFactory beans, Class<?> type) {
        return BeanFactoryUtils.beanNamesForTypeIncludingAncestors(beans, type, true, false).length > 0;
    }

    /** Returns the shared store that the starter's own configuration provides, or null. */
    private static QuotaProperties.@Nullable Store findBuiltStore(ListableBeanFactory beans) {
        if (beans.containsBeanDefinition("dev.agentquota.jdbc.QuotaJdbcAutoConfiguration$StoreConfiguration")) {
            return QuotaProperties.Store.JDBC;
        }
        return beans.containsBeanDefinition("dev.agentquota.redis.QuotaRedisAutoConfiguration$StoreConfiguration")
                ? QuotaProperties.Store.REDIS
                : null;
    }

    private static String formatStore(QuotaProperties.Store store) {
        return store.name().toLowerCase(Locale.ROOT);
    }

    private static QuotaSetupException createMismatchException(String property, String value, String builtValue) {
        return new QuotaSetupException(
                property,
                "it is " + value + " at run time, but Spring AOT built the application with " + builtValue
                        + ". Give it the same value during process-aot and at run time");
    }
}
