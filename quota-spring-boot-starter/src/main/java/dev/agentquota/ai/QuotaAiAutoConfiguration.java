package dev.agentquota.ai;

import dev.agentquota.Quotas;
import dev.agentquota.ai.model.ModelBeanPostProcessor;
import dev.agentquota.ai.tool.ToolBeanPostProcessor;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.internal.meter.ModelMeter;
import dev.agentquota.llm.tool.ToolQuotas;
import io.micrometer.observation.ObservationRegistry;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.chat.client.ChatClientBuilderCustomizer;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.ImportRuntimeHints;
import org.springframework.context.annotation.Lazy;
import org.springframework.context.annotation.Scope;
import org.springframework.core.env.ConfigurableEnvironment;

/** Provides the {@link ModelQuotas} bean configured by {@code agent-quota.ai}, and meters every model bean with it. */
@AutoConfiguration(after = QuotaAutoConfiguration.class)
@EnableConfigurationProperties(QuotaAiProperties.class)
@ImportRuntimeHints(AiRuntimeHints.class)
public final class QuotaAiAutoConfiguration {
    private static final String CHAT_CLIENT_CLASS = "org.springframework.ai.chat.client.ChatClient";

    @Bean
    @Lazy(false)
    ConfiguredMeter agentQuotaConfiguredMeter(
            Quotas quotas, QuotaAiProperties properties, ConfigurableEnvironment environment, BeanFactory beanFactory) {
        boolean disabled = Boolean.FALSE.equals(Binder.get(environment)
                .bind("agent-quota.enabled", Boolean.class)
                .orElse(true));
        return new ConfiguredMeter(quotas, properties, environment, beanFactory, !disabled);
    }

    @Bean
    @ConditionalOnMissingBean
    ModelQuotas modelQuotas(ConfiguredMeter configured) {
        return configured.meter;
    }

    @Bean
    static ModelBeanPostProcessor agentQuotaModelBeans(
            ObjectProvider<ModelQuotas> models,
            ConfigurableListableBeanFactory beanFactory,
            ConfigurableEnvironment environment) {
        return new ModelBeanPostProcessor(models, beanFactory, environment);
    }

    @Bean
    static ToolBeanPostProcessor agentQuotaToolBeans(
            ConfigurableListableBeanFactory beanFactory, ConfigurableEnvironment environment) {
        return new ToolBeanPostProcessor(beanFactory, environment);
    }

    @Bean
    ToolQuotas toolQuotas(ToolBeanPostProcessor toolBeans) {
        return toolBeans.getLimiter();
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(name = CHAT_CLIENT_CLASS)
    static class ChatClientConfiguration {
        @Bean
        @Scope(BeanDefinition.SCOPE_PROTOTYPE)
        QuotaAdvisor.Builder quotaAdvisorBuilder(ModelQuotas models) {
            return new QuotaAdvisor.Builder(ModelMeter.of(models));
        }

        @Bean
        static ToolErrorPostProcessor agentQuotaToolErrors() {
            return new ToolErrorPostProcessor();
        }

        @Bean
        ChatClientBuilderCustomizer agentQuotaChatClientCustomizer(ModelQuotas models) {
            return client -> addAdvisors(client, models);
        }

        private static void addAdvisors(ChatClient.Builder client, ModelQuotas models) {
            if (ModelMeter.of(models).hasNoQuotas()) {
                client.defaultAdvisors(new CallerAdvisor(models));
            } else {
                new QuotaAdvisor(ModelMeter.of(models)).applyTo(client);
            }
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(name = "io.micrometer.observation.ObservationRegistry")
    static class TracingConfiguration {
        @Bean
        @Lazy(false)
        SmartInitializingSingleton agentQuotaModelSpans(
                ObjectProvider<ObservationRegistry> registries, ConfiguredMeter configured) {
            return () -> registries.ifUnique(registry -> ModelSpanAttributes.register(registry, configured.meter));
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(name = {"org.springframework.ai.chat.model.ChatModel", "ch.qos.logback.classic.LoggerContext"})
    static class LogbackConfiguration {
        @Bean
        @Lazy(false)
        RefusalLogFilter agentQuotaRefusalLogFilter() {
            return new RefusalLogFilter();
        }
    }
}
