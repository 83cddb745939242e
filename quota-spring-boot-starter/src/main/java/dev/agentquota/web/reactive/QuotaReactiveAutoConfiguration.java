package dev.agentquota.web.reactive;

import dev.agentquota.Quotas;
import dev.agentquota.aop.QuotaMethodPostProcessor;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import dev.agentquota.autoconfigure.QuotaProperties;
import dev.agentquota.web.ReactiveCallerResolver;
import dev.agentquota.web.refusal.CatchAllDetector;
import dev.agentquota.web.rule.PathRules;
import java.util.function.Predicate;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.util.ClassUtils;
import org.springframework.util.function.SingletonSupplier;
import org.springframework.web.reactive.DispatchExceptionHandler;
import org.springframework.web.reactive.HandlerMapping;
import org.springframework.web.reactive.HandlerResultHandler;
import org.springframework.web.reactive.result.method.annotation.RequestMappingHandlerAdapter;
import org.springframework.web.reactive.result.method.annotation.RequestMappingHandlerMapping;
import org.springframework.web.server.ServerWebExchange;
import org.springframework.web.server.WebExceptionHandler;
import org.springframework.web.util.pattern.PathPatternParser;

/** Handles refusals and applies path rules on WebFlux. */
@AutoConfiguration(after = QuotaAutoConfiguration.class)
@ConditionalOnWebApplication(type = ConditionalOnWebApplication.Type.REACTIVE)
@Import(CatchAllAdvice.Registrar.class)
public final class QuotaReactiveAutoConfiguration {
    private static final String ACTUATOR_PROPERTIES_CLASS =
            "org.springframework.boot.actuate.autoconfigure.endpoint.web.WebEndpointProperties";

    @Bean
    ReactiveRefusalHandler quotaRefusalHandler() {
        return new ReactiveRefusalHandler();
    }

    @Bean
    PathRules quotaPathRules(
            QuotaProperties properties,
            Quotas quotas,
            ObjectProvider<RequestMappingHandlerMapping> handlerMappings,
            ObjectProvider<ReactiveCallerResolver> resolver) {
        PathPatternParser parser = handlerMappings.stream()
                .filter(mapping -> !mapping.getPathPatternParser().isCaseSensitive())
                .findFirst()
                .map(RequestMappingHandlerMapping::getPathPatternParser)
                .orElse(PathPatternParser.defaultInstance);
        return new PathRules(properties, parser, quotas, resolver.getIfAvailable() != null);
    }

    @Bean
    PathRuleWebFilter quotaGateway(
            Quotas quotas,
            PathRules rules,
            ObjectProvider<ReactiveCallerResolver> resolver,
            ReactiveAdviceInvoker adviceInvoker,
            ApplicationContext context) {
        Predicate<ServerWebExchange> isActuator =
                !rules.isInactive() && ClassUtils.isPresent(ACTUATOR_PROPERTIES_CLASS, context.getClassLoader())
                        ? new ActuatorRequestMatcher(context)
                        : exchange -> false;
        return new PathRuleWebFilter(quotas, rules, resolver.getIfAvailable(), isActuator, adviceInvoker);
    }

    @Bean
    ReactiveAdviceInvoker quotaAdvice(ApplicationContext context) {
        return new ReactiveAdviceInvoker(
                context.getBeanProvider(HandlerMapping.class).orderedStream().toList(),
                context.getBeanProvider(DispatchExceptionHandler.class)
                        .orderedStream()
                        .toList(),
                context.getBeanProvider(HandlerResultHandler.class)
                        .orderedStream()
                        .toList(),
                new CatchAllDetector(context));
    }

    @Bean
    CatchAllOverrideHandler quotaCatchAllErrorHandlers(ApplicationContext context) {
        return new CatchAllOverrideHandler(context.getBeanProvider(WebExceptionHandler.class));
    }

    @Bean
    CatchAllHandlerAdapter quotaCatchAllControllers(
            ObjectProvider<RequestMappingHandlerAdapter> handlerAdapters, ReactiveAdviceInvoker adviceInvoker) {
        return new CatchAllHandlerAdapter(
                SingletonSupplier.of(
                        () -> handlerAdapters.orderedStream().findFirst().orElseThrow()),
                adviceInvoker.catchAllDetector());
    }

    @Bean
    CallerHandlerAdapter quotaCallerControllers(
            CatchAllHandlerAdapter nextAdapter,
            ObjectProvider<QuotaMethodPostProcessor> limitedMethods,
            PathRules rules) {
        return new CallerHandlerAdapter(
                nextAdapter, limitedMethods::getObject, !rules.isInactive() && limitedMethods.getIfAvailable() != null);
    }
}
