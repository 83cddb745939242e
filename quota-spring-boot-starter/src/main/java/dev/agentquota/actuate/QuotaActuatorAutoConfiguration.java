package dev.agentquota.actuate;

import dev.agentquota.Quotas;
import dev.agentquota.aop.QuotaMethodPostProcessor;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import dev.agentquota.spi.QuotaIntegration;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.observation.ObservationRegistry;
import java.util.LinkedHashMap;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.actuate.audit.listener.AuditApplicationEvent;
import org.springframework.boot.actuate.autoconfigure.endpoint.condition.ConditionalOnAvailableEndpoint;
import org.springframework.boot.actuate.autoconfigure.endpoint.expose.EndpointExposure;
import org.springframework.boot.actuate.endpoint.EndpointAccessResolver;
import org.springframework.boot.actuate.endpoint.web.PathMappedEndpoints;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication;
import org.springframework.context.ApplicationEventPublisher;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.ImportRuntimeHints;

/** Observes waits, and adds meters, the endpoint and the dashboard where Micrometer and Actuator are present. */
@AutoConfiguration(after = QuotaAutoConfiguration.class)
@ConditionalOnBean(Quotas.class)
public final class QuotaActuatorAutoConfiguration {

    @Bean
    static WaitObservations quotaWaitObservations(ObjectProvider<ObservationRegistry> registry) {
        return new WaitObservations(registry);
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(MeterRegistry.class)
    static class Meters {
        @Bean
        QuotaMeterBinder quotaMeterBinder(Quotas quotas) {
            return new QuotaMeterBinder(quotas);
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(ConditionalOnAvailableEndpoint.class)
    @ImportRuntimeHints(ActuatorHints.class)
    static class Endpoints {
        @Bean
        QuotaOperations quotaOperations(
                Quotas quotas, ObjectProvider<QuotaMethodPostProcessor> methods, ApplicationEventPublisher events) {
            QuotaIntegration.of(quotas)
                    .addAuditListener(write -> events.publishEvent(new AuditApplicationEvent(
                            write.author(), write.type(), new LinkedHashMap<>(write.details()))));
            return new QuotaOperations(quotas, methods.getIfAvailable());
        }

        @Bean
        @ConditionalOnAvailableEndpoint
        QuotasEndpoint quotasEndpoint(QuotaOperations operations) {
            return new QuotasEndpoint(operations);
        }

        @Bean
        @ConditionalOnAvailableEndpoint(exposure = EndpointExposure.WEB)
        QuotasWebExtension quotasWebExtension(QuotaOperations operations) {
            return new QuotasWebExtension(operations);
        }

        @Bean
        @ConditionalOnAvailableEndpoint(exposure = EndpointExposure.JMX)
        QuotasJmxExtension quotasJmxExtension(QuotaOperations operations) {
            return new QuotasJmxExtension(operations);
        }

        @Bean
        StrictParameterAdvisor quotasStrictParameters() {
            return new StrictParameterAdvisor();
        }

        @Bean
        @ConditionalOnWebApplication(type = ConditionalOnWebApplication.Type.SERVLET)
        @ConditionalOnAvailableEndpoint(exposure = EndpointExposure.WEB)
        ServletDashboardEndpoint quotasServletDashboard(
                ObjectProvider<PathMappedEndpoints> paths, EndpointAccessResolver access) {
            return new ServletDashboardEndpoint(new Dashboard(paths, access));
        }

        @Bean
        @ConditionalOnWebApplication(type = ConditionalOnWebApplication.Type.REACTIVE)
        @ConditionalOnAvailableEndpoint(exposure = EndpointExposure.WEB)
        ReactiveDashboardEndpoint quotasReactiveDashboard(
                ObjectProvider<PathMappedEndpoints> paths, EndpointAccessResolver access) {
            return new ReactiveDashboardEndpoint(new Dashboard(paths, access));
        }
    }
}
