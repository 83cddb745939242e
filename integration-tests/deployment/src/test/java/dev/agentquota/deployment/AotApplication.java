package dev.agentquota.deployment;

import dev.agentquota.Quotas;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import dev.agentquota.jdbc.QuotaJdbcAutoConfiguration;
import dev.agentquota.spi.QuotaIntegration;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.ImportAutoConfiguration;
import org.springframework.boot.jdbc.autoconfigure.DataSourceAutoConfiguration;
import org.springframework.context.ConfigurableApplicationContext;

/** Prints the store that it runs on, and exits. */
@ImportAutoConfiguration({
    QuotaAutoConfiguration.class,
    QuotaJdbcAutoConfiguration.class,
    DataSourceAutoConfiguration.class
})
public class AotApplication {
    public static void main(String[] args) {
        try (ConfigurableApplicationContext context = SpringApplication.run(AotApplication.class, args)) {
            System.out.println("Running on "
                    + QuotaIntegration.of(context.getBean(Quotas.class))
                            .getStore()
                            .getClass()
                            .getSimpleName());
        }
    }
}
