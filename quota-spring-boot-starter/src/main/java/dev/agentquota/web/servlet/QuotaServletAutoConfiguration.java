package dev.agentquota.web.servlet;

import dev.agentquota.Quotas;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import dev.agentquota.autoconfigure.QuotaProperties;
import dev.agentquota.autoconfigure.QuotasCustomizer;
import dev.agentquota.web.ServletCallerResolver;
import dev.agentquota.web.refusal.CatchAllDetector;
import dev.agentquota.web.rule.PathRule;
import dev.agentquota.web.rule.PathRules;
import jakarta.servlet.DispatcherType;
import jakarta.servlet.Filter;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication;
import org.springframework.boot.web.servlet.FilterRegistrationBean;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.Ordered;
import org.springframework.core.env.Environment;
import org.springframework.web.servlet.DispatcherServlet;
import org.springframework.web.servlet.HandlerExceptionResolver;
import org.springframework.web.servlet.handler.MappedInterceptor;
import org.springframework.web.util.pattern.PathPatternParser;

/** Handles refusals and applies path rules in a servlet container. */
@AutoConfiguration(after = QuotaAutoConfiguration.class)
@ConditionalOnWebApplication(type = ConditionalOnWebApplication.Type.SERVLET)
public final class QuotaServletAutoConfiguration {
    /** Runs inside Boot's observation filter, so that a refusal is recorded with its final status. */
    private static final int FILTER_ORDER = Ordered.HIGHEST_PRECEDENCE + 2;

    private final ContainerThreadFilter containerThreadFilter = new ContainerThreadFilter();

    @Bean
    FilterRegistrationBean<Filter> quotaContainerThreadsFilter() {
        return createRegistration(containerThreadFilter);
    }

    @Bean
    FilterRegistrationBean<Filter> quotaRefusalFilter() {
        return createRegistration(new ServletRefusalFilter());
    }

    private static FilterRegistrationBean<Filter> createRegistration(Filter filter) {
        FilterRegistrationBean<Filter> registration = new FilterRegistrationBean<>(filter);
        registration.setDispatcherTypes(DispatcherType.REQUEST, DispatcherType.ASYNC);
        registration.setOrder(FILTER_ORDER);
        return registration;
    }

    @Bean
    QuotasCustomizer quotaBlockedThreadsCustomizer(QuotaProperties properties, Environment environment) {
        Integer configuredMax = properties.maxBlockedThreads();
        if (configuredMax != null && configuredMax < 0) {
            throw PathRule.createPropertyException(
                    "agent-quota.max-blocked-threads", configuredMax, "write a number of threads, 0 or more");
        }
        int maxBlockedThreads =
                configuredMax != null ? configuredMax : ContainerThreadFilter.getPoolSize(environment) / 2;
        return builder -> builder.maxBlockedThreads(maxBlockedThreads, containerThreadFilter::isBoundedPoolThread);
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(DispatcherServlet.class)
    static final class MvcConfiguration {
        // Not autowire candidates, because applications inject Spring's own resolver by type.
        @Bean(defaultCandidate = false)
        HandlerExceptionResolver quotaCatchAllResolver(ListableBeanFactory beanFactory) {
            return new ServletRefusalFilter.ExceptionResolver(new CatchAllDetector(beanFactory));
        }

        @Bean(defaultCandidate = false)
        HandlerExceptionResolver quotaRefusalResolver() {
            return new ServletRefusalFilter.ExceptionResolver(null);
        }

        @Bean
        PathRules quotaPathRules(
                QuotaProperties properties,
                Quotas quotas,
                ObjectProvider<PathPatternParser> parser,
                ObjectProvider<ServletCallerResolver> resolver) {
            return new PathRules(
                    properties,
                    parser.getIfUnique(() -> PathPatternParser.defaultInstance),
                    quotas,
                    resolver.getIfAvailable() != null);
        }

        @Bean
        FilterRegistrationBean<Filter> quotaResponseEndFilter(QuotaProperties properties) {
            FilterRegistrationBean<Filter> registration =
                    new FilterRegistrationBean<>(EndNotifyingServletResponse.createFilter());
            registration.setDispatcherTypes(DispatcherType.REQUEST);
            registration.setOrder(FILTER_ORDER);
            registration.setEnabled(properties.rules().stream().anyMatch(rule -> rule.path() != null));
            return registration;
        }

        /**
         * Every handler mapping detects a bean of this type, including mappings that no WebMvcConfigurer configures.
         */
        @Bean
        MappedInterceptor quotaGateway(Quotas quotas, PathRules rules, ObjectProvider<ServletCallerResolver> resolver) {
            return new MappedInterceptor(null, new PathRuleInterceptor(quotas, rules, resolver.getIfAvailable()));
        }
    }
}
