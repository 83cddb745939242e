package dev.agentquota.web;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Quotas;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import dev.agentquota.autoconfigure.QuotasCustomizer;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.web.reactive.QuotaReactiveAutoConfiguration;
import dev.agentquota.web.rule.PathRules;
import dev.agentquota.web.rule.RequestKeyExtractor;
import dev.agentquota.web.servlet.QuotaServletAutoConfiguration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.beans.factory.InitializingBean;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.runner.WebApplicationContextRunner;

class PathRuleValidationTest {
    private final WebApplicationContextRunner runner = new WebApplicationContextRunner()
            .withConfiguration(AutoConfigurations.of(
                    QuotaAutoConfiguration.class,
                    QuotaServletAutoConfiguration.class,
                    QuotaReactiveAutoConfiguration.class))
            .withBean(
                    QuotasCustomizer.class,
                    () -> builder -> builder.quota("api", q -> q.totalRate("1/s"))
                            .quota("keyed", q -> q.perKeyRate("1/s"))
                            .quota("llm", q -> q.totalRate("1k tokens/s")));

    private WebApplicationContextRunner withRules(String... rules) {
        return runner.withPropertyValues(
                WebContract.toRuleProperties(rules).lines().toArray(String[]::new));
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            path=/a                                 | rules[0]          | quota
            quota=apj; path=/a                      | rules[0].quota    | apj
            quota=keyed; path=/a                    | rules[0].quota    | key: ip
            quota=llm; path=/a                      | rules[0].quota    | tokens
            quota=api; path=/a; key=cookie:x        | rules[0].key      | ip, user or header:NAME
            quota=api; path=/a; key=header:         | rules[0].key      | header:X-Tenant
            quota=api; path=/a; tier=ip             | rules[0].tier     | header:NAME
            quota=api; path=/a; max-wait=30         | rules[0].max-wait | unit
            quota=api; path=/a/**, /b/**            | rules[0].path     | one pattern
            quota=api; path=POST /a                 | rules[0].path     | no method
            quota=api; path=/a/{x                   | rules[0].path     | capture
            """)
    void invalidRuleErrorNamesPropertyAndFix(String rule, String property, String expectedMessage) {
        withRules(rule)
                .run(context -> assertThat(context)
                        .getFailure()
                        .hasStackTraceContaining("agent-quota." + property)
                        .hasStackTraceContaining(expectedMessage));
    }

    @Test
    void rejectsTwoKeysForSameQuotaAndPath() {
        withRules("quota=keyed; path=/a; key=ip", "quota=keyed; path=/a; key=user")
                .run(context -> assertThat(context).getFailure().hasStackTraceContaining("define two quotas"));
    }

    @Test
    void rejectsNegativeMaxBlockedThreads() {
        runner.withPropertyValues("agent-quota.max-blocked-threads=-1")
                .run(context -> assertThat(context).getFailure().hasStackTraceContaining("max-blocked-threads"));
    }

    record QuotaDefiningBean(Quotas quotas, PathRules pathRules) implements InitializingBean {
        @Override
        public void afterPropertiesSet() {
            QuotaIntegration.of(quotas).define("late", q -> q.totalRate("1/s"));
        }
    }

    @Test
    void acceptsQuotaDefinedByLaterBean() {
        withRules("quota=late; path=/a/{id:\\d{1,3}}")
                .withBean(QuotaDefiningBean.class)
                .run(context -> assertThat(context).hasNotFailed());
    }

    @ParameterizedTest
    @CsvSource({
        "Authorization, true",
        "X-API-Key, true",
        "apikey, true",
        "X-Auth-Token, true",
        "Cookie, true",
        "Mcp-Session-Id, true",
        "X-Tenant, false",
        "X-Auth-Request-User, false",
        "X-Author, false"
    })
    void detectsCredentialHeadersByName(String name, boolean credential) {
        assertThat(RequestKeyExtractor.parse("header:" + name))
                .isEqualTo(new RequestKeyExtractor.Header(name, credential));
    }
}
