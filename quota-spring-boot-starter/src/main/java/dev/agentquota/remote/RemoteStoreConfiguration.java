package dev.agentquota.remote;

import dev.agentquota.Quotas;
import dev.agentquota.autoconfigure.QuotaProperties;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.remote.RemoteStore;
import io.micrometer.core.instrument.binder.MeterBinder;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.health.autoconfigure.contributor.ConditionalOnEnabledHealthIndicator;
import org.springframework.boot.health.contributor.HealthIndicator;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Conditional;
import org.springframework.context.annotation.Configuration;

/** The meters and the health indicator of a shared store. */
@Configuration(proxyBeanMethods = false)
public final class RemoteStoreConfiguration {
    static final class SharedStoreCondition extends StoreTypeCondition {
        SharedStoreCondition() {
            super(QuotaProperties.Store.JDBC, QuotaProperties.Store.REDIS);
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(name = "io.micrometer.core.instrument.binder.MeterBinder")
    static final class Meters {
        @Bean
        MeterBinder quotaStoreMeters(ObjectProvider<QuotaStore> stores) {
            return registry -> {
                if (stores.getIfUnique() instanceof RemoteStore store) {
                    StoreMeters.registerMeters(store, registry);
                }
            };
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(
            name = "org.springframework.boot.health.autoconfigure.contributor.ConditionalOnEnabledHealthIndicator")
    @Conditional(SharedStoreCondition.class)
    static final class Health {
        @Bean
        @ConditionalOnEnabledHealthIndicator("quotas")
        @ConditionalOnMissingBean(name = "quotasHealthIndicator")
        HealthIndicator quotasHealthIndicator(ObjectProvider<QuotaStore> stores, Quotas quotas) {
            return new RemoteStoreHealthIndicator(
                    stores.getIfUnique() instanceof RemoteStore store ? store : null, quotas);
        }
    }
}
