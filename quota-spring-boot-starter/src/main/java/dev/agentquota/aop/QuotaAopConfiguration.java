package dev.agentquota.aop;

import dev.agentquota.aop.proxy.CallerPropagation;
import dev.agentquota.aop.proxy.RetryGuard;
import org.springframework.aop.Advisor;
import org.springframework.aop.config.AopConfigUtils;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.beans.factory.support.BeanDefinitionRegistry;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.ImportBeanDefinitionRegistrar;
import org.springframework.context.annotation.Role;
import org.springframework.core.env.Environment;
import org.springframework.core.type.AnnotationMetadata;

/** Applies the annotations and pointcut rules. The starter's auto-configuration imports it. */
@Import(QuotaAopConfiguration.AutoProxyRegistrar.class)
public final class QuotaAopConfiguration {
    QuotaAopConfiguration() {}

    @Bean
    @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
    static QuotaMethodPostProcessor agentQuotaMethods(
            ConfigurableListableBeanFactory beanFactory, Environment environment, ObjectProvider<TestSlice> slice) {
        return new QuotaMethodPostProcessor(beanFactory, environment, slice.getIfAvailable());
    }

    @Bean
    @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
    static Advisor agentQuotaAdvisor(QuotaMethodPostProcessor postProcessor) {
        return postProcessor.getMarkerAdvisor();
    }

    @Bean
    @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
    static CallerPropagation agentQuotaCallerPropagation() {
        return new CallerPropagation();
    }

    @Bean
    @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
    static RetryGuard agentQuotaRetryGuard() {
        return new RetryGuard();
    }

    /** Registers the auto-proxy creator even if Boot's AOP auto-configuration is disabled. */
    static final class AutoProxyRegistrar implements ImportBeanDefinitionRegistrar {
        @Override
        public void registerBeanDefinitions(AnnotationMetadata metadata, BeanDefinitionRegistry registry) {
            AopConfigUtils.registerAutoProxyCreatorIfNecessary(registry);
        }
    }
}
