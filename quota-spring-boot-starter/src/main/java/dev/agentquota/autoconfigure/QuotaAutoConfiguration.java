package dev.agentquota.autoconfigure;

import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.TimeSource;
import dev.agentquota.aop.QuotaAopConfiguration;
import dev.agentquota.aop.QuotaMethodPostProcessor;
import dev.agentquota.aop.model.ReturnTypes;
import dev.agentquota.store.QuotaStore;
import org.springframework.aot.hint.annotation.RegisterReflectionForBinding;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Condition;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.context.annotation.Conditional;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Lazy;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.type.AnnotatedTypeMetadata;
import reactor.core.scheduler.Schedulers;

/** Provides the {@link Quotas} bean, and applies it to annotated methods. */
@AutoConfiguration
@EnableConfigurationProperties(QuotaProperties.class)
@RegisterReflectionForBinding(QuotaSettings.class)
public final class QuotaAutoConfiguration {
    @Bean
    @ConditionalOnMissingBean
    Quotas quotas(
            QuotaProperties properties,
            QuotasFactory factory,
            ExtensionBeans extensions,
            ObjectProvider<QuotaStore> store,
            ObjectProvider<TimeSource> time,
            ListableBeanFactory beans) {
        AotSettingsValidator.checkBeansMatchProperties(properties, beans);
        QuotasBuilder builder = Quotas.builder();
        extensions.addTo(builder);
        if (ReturnTypes.REACTOR_PRESENT) {
            builder.eventLoops(Schedulers::isInNonBlockingThread);
        }

        time.ifAvailable(builder::timeSource);
        return factory.build(builder, properties, store);
    }

    @Bean
    QuotasFactory agentQuotaFactory(
            ConfigurableEnvironment environment,
            ObjectProvider<QuotaMethodPostProcessor> methods,
            ObjectProvider<QuotasCustomizer> customizers) {
        return new QuotasFactory(environment, methods, customizers);
    }

    /** Eager, because it records the property values at startup. */
    @Bean
    @Lazy(false)
    QuotaRefreshListener agentQuotaRefreshListener(
            ConfigurableEnvironment environment, QuotasFactory factory, ObjectProvider<Refreshable> refreshables) {
        return new QuotaRefreshListener(environment, factory, refreshables);
    }

    @Bean
    ExtensionBeans agentQuotaExtensionBeans(ApplicationContext context) {
        return new ExtensionBeans(context);
    }

    @Bean
    BillingEventBridge agentQuotaBillingEventBridge(ApplicationContext context) {
        return new BillingEventBridge(context);
    }

    @Bean
    QuotaShutdownListener agentQuotaShutdownListener(ConfigurableApplicationContext context) {
        return new QuotaShutdownListener(context);
    }

    @Configuration(proxyBeanMethods = false)
    @Conditional(EnabledCondition.class)
    @Import(QuotaAopConfiguration.class)
    static class MethodInterceptionConfiguration {}

    /**
     * Binds {@code agent-quota.enabled} as the properties record does, so that {@code yes} and {@code on} mean the same
     * in both.
     */
    static final class EnabledCondition implements Condition {
        @Override
        public boolean matches(ConditionContext context, AnnotatedTypeMetadata metadata) {
            return !Boolean.FALSE.equals(Binder.get(context.getEnvironment())
                    .bind("agent-quota.enabled", Boolean.class)
                    .orElse(true));
        }
    }
}
