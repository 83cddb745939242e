package dev.agentquota.autoconfigure;

import dev.agentquota.LoadSignal;
import dev.agentquota.aop.TestSlice;
import dev.agentquota.support.Internal;
import java.util.List;
import java.util.Objects;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.AutoConfigurationPackages;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.ClassPathScanningCandidateComponentProvider;
import org.springframework.context.annotation.Role;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.util.ClassUtils;

/** Substitutes for the beans that test slices exclude. Only {@code @WebMvcTest} and {@code @WebFluxTest} import it. */
@AutoConfiguration
@Internal
public final class QuotaTestSliceAutoConfiguration {

    @Bean
    @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
    static TestSlice agentQuotaTestSlice(ApplicationContext context) {
        ClassPathScanningCandidateComponentProvider scanner =
                new ClassPathScanningCandidateComponentProvider(true, context.getEnvironment());
        scanner.setResourceLoader(context);
        List<String> packages =
                AutoConfigurationPackages.has(context) ? AutoConfigurationPackages.get(context) : List.of();
        return new TestSlice(packages.stream()
                .flatMap(name -> scanner.findCandidateComponents(name).stream())
                .map(component -> Objects.requireNonNull(component.getBeanClassName()))
                .<Class<?>>map(name -> ClassUtils.resolveClassName(name, context.getClassLoader()))
                .toList());
    }

    /** Registers a constant load of 0 for each {@link LoadSignal} that the properties name and the slice lacks. */
    @Bean
    QuotasCustomizer agentQuotaAbsentSignals(ConfigurableEnvironment environment, ListableBeanFactory beans) {
        return builder -> RawProperty.of(environment).stream()
                .filter(property ->
                        RawProperty.normalizeName(property.relativeName()).endsWith("shedsignal"))
                .map(property ->
                        environment.resolvePlaceholders(property.getRawValue()).strip())
                .filter(name -> !name.matches("(?i)usage|cpu") && !beans.containsBean(name))
                .forEach(name -> builder.loadSignal(name, () -> 0));
    }
}
