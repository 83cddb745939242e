package dev.agentquota.file;

import dev.agentquota.Quotas;
import dev.agentquota.autoconfigure.QuotaProperties;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.store.file.FileStore;
import dev.agentquota.support.Internal;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.health.autoconfigure.contributor.ConditionalOnEnabledHealthIndicator;
import org.springframework.boot.health.contributor.Health;
import org.springframework.boot.health.contributor.HealthIndicator;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Condition;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.context.annotation.Conditional;
import org.springframework.core.type.AnnotatedTypeMetadata;

/** Provides the {@code quotas} health indicator where the store may be {@code file}. */
@AutoConfiguration
@ConditionalOnClass(
        name = "org.springframework.boot.health.autoconfigure.contributor.ConditionalOnEnabledHealthIndicator")
@Conditional(QuotaFileAutoConfiguration.FileOrUnsetCondition.class)
@Internal
public final class QuotaFileAutoConfiguration {
    @Bean
    @ConditionalOnEnabledHealthIndicator("quotas")
    @ConditionalOnMissingBean(name = "quotasHealthIndicator")
    HealthIndicator quotasHealthIndicator(Quotas quotas) {
        return () -> quotas instanceof QuotaIntegration integration
                        && integration.getStore() instanceof FileStore store
                        && store.isStarted()
                ? getHealth(store)
                : Health.up().build();
    }

    private static Health getHealth(FileStore store) {
        return store.failure()
                .map(failure -> Health.down().withDetail("error", String.valueOf(failure.getMessage())))
                .orElseGet(Health::up)
                .withDetail("directory", store.directory().toString())
                .build();
    }

    static final class FileOrUnsetCondition implements Condition {
        @Override
        public boolean matches(ConditionContext context, AnnotatedTypeMetadata metadata) {
            return Binder.get(context.getEnvironment())
                            .bind("agent-quota.store", QuotaProperties.Store.class)
                            .orElse(QuotaProperties.Store.FILE)
                    == QuotaProperties.Store.FILE;
        }
    }
}
