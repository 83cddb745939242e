package dev.agentquota.contract;

import com.google.genai.Client;
import com.google.genai.types.HttpOptions;
import com.google.genai.types.HttpRetryOptions;
import dev.agentquota.ManualTimeSource;
import java.util.List;
import java.util.stream.Stream;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.core.env.Environment;

/** A minimal Spring Boot application whose model clients all connect to the mock provider. */
@EnableAutoConfiguration
public class ContractApplication {
    /**
     * Starts the application with the quotas of the client contract.
     *
     * @param vendor the chat model that Spring AI builds, or {@code none}
     */
    public static ConfigurableApplicationContext startContext(
            MockProvider provider, String vendor, List<Class<?>> beanClasses, String... properties) {
        SpringApplicationBuilder application = new SpringApplicationBuilder(ContractApplication.class)
                .sources(beanClasses.toArray(Class<?>[]::new))
                .web(WebApplicationType.NONE)
                .logStartupInfo(false)
                .properties("spring.config.name=contract", "mock.url=" + provider.getBaseUrl())
                .properties("spring.ai.model.chat=" + vendor);
        ClientContract.QUOTA_SETTINGS.forEach(
                (path, value) -> application.properties("agent-quota.quotas." + path + "=" + value));
        return application.run(Stream.of(properties).map("--"::concat).toArray(String[]::new));
    }

    @Bean
    ManualTimeSource createTimeSource() {
        return new ManualTimeSource();
    }

    /** Spring AI has no property for the base URL of this client. */
    @Bean
    Client createGeminiClient(Environment environment) {
        return Client.builder()
                .apiKey("test")
                .httpOptions(HttpOptions.builder()
                        .baseUrl(environment.getRequiredProperty("mock.url"))
                        .retryOptions(HttpRetryOptions.builder()
                                .attempts(2)
                                .initialDelay(0.001)
                                .build())
                        .build())
                .build();
    }
}
