package dev.agentquota.bench;

import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Configuration;
import org.springframework.resilience.annotation.EnableResilientMethods;

/** A Spring Boot application with Actuator and Prometheus, so that every library's metrics are enabled. */
@Configuration(proxyBeanMethods = false)
@EnableAutoConfiguration
@EnableResilientMethods
class BenchmarkApplication {
    static final String HIGH_RATE = "1000000000/s";

    static SpringApplicationBuilder builder(Class<?>... beans) {
        return new SpringApplicationBuilder(BenchmarkApplication.class)
                .sources(beans)
                .web(WebApplicationType.NONE)
                .properties(
                        "spring.main.banner-mode=off",
                        "logging.level.root=error",
                        "server.address=127.0.0.1",
                        "server.port=0",
                        "server.tomcat.max-keep-alive-requests=-1",
                        "management.endpoints.web.exposure.include=*");
    }

    static String getUrl(ConfigurableApplicationContext context, String path) {
        return "http://127.0.0.1:" + context.getEnvironment().getProperty("local.server.port") + path;
    }

    static int fetchBodyLength(String url) throws IOException {
        try (InputStream body = URI.create(url).toURL().openStream()) {
            return body.readAllBytes().length;
        }
    }
}
