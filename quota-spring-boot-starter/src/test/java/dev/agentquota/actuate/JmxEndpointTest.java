package dev.agentquota.actuate;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import dev.agentquota.autoconfigure.QuotasCustomizer;
import java.math.BigDecimal;
import java.util.List;
import java.util.Map;
import javax.management.JMException;
import javax.management.MBeanOperationInfo;
import javax.management.MBeanServer;
import javax.management.MBeanServerFactory;
import javax.management.ObjectName;
import org.junit.jupiter.api.Test;
import org.springframework.boot.actuate.autoconfigure.endpoint.EndpointAutoConfiguration;
import org.springframework.boot.actuate.autoconfigure.endpoint.jmx.JmxEndpointAutoConfiguration;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.autoconfigure.jmx.JmxAutoConfiguration;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;

class JmxEndpointTest {
    private final MBeanServer server = MBeanServerFactory.newMBeanServer();
    private final ApplicationContextRunner runner = new ApplicationContextRunner()
            .withConfiguration(AutoConfigurations.of(
                    QuotaAutoConfiguration.class,
                    QuotaActuatorAutoConfiguration.class,
                    EndpointAutoConfiguration.class,
                    JmxAutoConfiguration.class,
                    JmxEndpointAutoConfiguration.class))
            .withBean("mbeanServer", MBeanServer.class, () -> server)
            .withBean(QuotasCustomizer.class, () -> builder -> builder.quota("llm", q -> q.perKeyRate("1/h")))
            .withPropertyValues("spring.jmx.enabled=true", "management.endpoints.jmx.exposure.include=quotas");

    @Test
    void isReadOnlyByDefault() {
        runner.run(context -> {
            assertThat(server.getMBeanInfo(getObjectName()).getOperations())
                    .extracting(MBeanOperationInfo::getName)
                    .containsExactlyInAnyOrder("quotas", "quota", "spend");
            assertThat(invokeOperation("quota", "llm", "")).containsEntry("perKey", List.of("1/h"));
            assertThat(invokeOperation("quota", "llm", "acme")).containsEntry("key", "acme");
        });
    }

    @Test
    void writesWhenUnrestricted() {
        runner.withPropertyValues("management.endpoint.quotas.access=UNRESTRICTED")
                .run(context -> {
                    Quotas quotas = context.getBean(Quotas.class);
                    assertThat(invokeOperation("set", "llm", "per-key.rate", "5/h", "1h"))
                            .containsEntry("perKey", List.of("5/h"));
                    assertThat(invokeOperation("unset", "llm", "", "true")).containsEntry("perKey", List.of("1/h"));

                    quotas.acquire(QuotaRequest.of("llm").key("acme")).close();
                    invokeOperation("reset", "llm", "usage", "acme", "");
                    assertThat(quotas.snapshot("llm", "acme").limits().get(0).used())
                            .isZero();

                    assertThatThrownBy(() -> invokeOperation("set", "llm", "per-key.rate", "60", ""))
                            .hasMessageContaining("no period");
                });
    }

    @Test
    void addsCreditAndReportsSpend() {
        runner.withPropertyValues(
                        "management.endpoint.quotas.access=UNRESTRICTED",
                        "agent-quota.store=local",
                        "agent-quota.quotas.budget.per-key.rate=0 usd/month")
                .run(context -> {
                    assertThat(invokeOperation("credit", "budget", "acme", "20 usd", "payment-1"))
                            .containsEntry("applied", true);
                    context.getBean(Quotas.class)
                            .acquire(QuotaRequest.of("budget").key("acme").cost("usd", 0.1))
                            .close();

                    assertThat(invokeOperation("spend", "budget", "2000-01-01", "", "", ""))
                            .containsEntry(
                                    "rows",
                                    List.of(Map.of(
                                            "key",
                                            "acme",
                                            "amounts",
                                            Map.of("requests", BigDecimal.ONE, "usd", new BigDecimal("0.1")),
                                            "creditAmounts",
                                            Map.of("usd", new BigDecimal("0.1")))));
                    assertThatThrownBy(() -> invokeOperation("credit", "budget", "acme", "20 usd", ""))
                            .hasMessageContaining("'id' is missing");
                });
    }

    @Test
    void respondsWhenQuotasAreDisabled() {
        runner.withPropertyValues("agent-quota.enabled=false")
                .run(context -> assertThat(invokeOperation("quotas")).containsKey("quotas"));
    }

    @SuppressWarnings("unchecked")
    private Map<String, Object> invokeOperation(String operation, Object... arguments) throws JMException {
        return (Map<String, Object>) server.invoke(getObjectName(), operation, arguments, new String[0]);
    }

    private static ObjectName getObjectName() throws JMException {
        return new ObjectName("org.springframework.boot:type=Endpoint,name=Quotas");
    }
}
