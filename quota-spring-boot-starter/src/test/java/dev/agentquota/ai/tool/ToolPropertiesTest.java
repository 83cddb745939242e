package dev.agentquota.ai.tool;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Caller;
import dev.agentquota.Quotas;
import dev.agentquota.ai.QuotaAiAutoConfiguration;
import dev.agentquota.ai.model.RunScopedToolCallback;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import dev.agentquota.llm.tool.ToolQuotas;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.ai.chat.model.ToolContext;
import org.springframework.ai.tool.ToolCallback;
import org.springframework.ai.tool.annotation.Tool;
import org.springframework.ai.tool.function.FunctionToolCallback;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.context.ApplicationContext;
import org.springframework.core.env.SystemEnvironmentPropertySource;

@ExtendWith(OutputCaptureExtension.class)
class ToolPropertiesTest {
    static class SearchTools {
        @Tool(name = "web_search", description = "Searches")
        String search() {
            return "found";
        }
    }

    private final ApplicationContextRunner runner = new ApplicationContextRunner()
            .withConfiguration(AutoConfigurations.of(QuotaAutoConfiguration.class, QuotaAiAutoConfiguration.class))
            .withPropertyValues(
                    "agent-quota.store=local",
                    "agent-quota.quotas.budget.total.rate=1 usd/month",
                    "agent-quota.quotas.search.total.rate=10/s");

    private static double getSpentUsd(ApplicationContext context) {
        return context.getBean(Quotas.class)
                .balance("budget", null, "usd")
                .spent()
                .doubleValue();
    }

    private static double callTool(ApplicationContext context, String name) {
        context.getBean(ToolQuotas.class).call(name, "{}", () -> "found");
        return getSpentUsd(context);
    }

    @ParameterizedTest
    @ValueSource(
            strings = {
                "tools.web_search.quotas=search,budget | tools.web_search.cost=0.005 usd",
                "tools.web_search.quotas=search ;\u00a0budget, | tools.web_search.cost=0.005\u00a0usd",
                "tools[web_search].quotas[0]=search | tools[web_search].quotas[1]=budget | tools[*].cost=0.005USD",
                "tools.[web_*].quotas=budget | tools.*.cost=0.005 usd | tools.*.maxRepeats=Unlimited",
                "tools.web_searc*.cost=1 usd | tools.web_search.COST=0.005 usd | tools.web_search*.quotas=budget"
            })
    void acceptsEachSpelling(String properties) {
        runner.withPropertyValues(("agent-quota." + properties.replace(" | ", "|agent-quota.")).split("\\|", -1))
                .run(context -> assertThat(callTool(context, "web_search")).isEqualTo(0.005));
    }

    @Test
    void environmentVariableOverridesToolOfFile() {
        runner.withPropertyValues("agent-quota.tools.webSearch.quotas=budget", "agent-quota.tools.webSearch.cost=1 usd")
                .withInitializer(context -> context.getEnvironment()
                        .getPropertySources()
                        .addFirst(new SystemEnvironmentPropertySource(
                                "variables", Map.of("AGENT_QUOTA_TOOLS_WEB_SEARCH_COST", "0.005 usd"))))
                .run(context -> assertThat(callTool(context, "webSearch")).isEqualTo(0.005));
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            agent-quota.tools.web_search.quotas      | serach    | serach
            agent-quota.tools.web_search.cost        | 0.005     | 0.005 usd
            agent-quota.tools.web_search.cost        | 0.005 usd | pays no quota
            agent-quota.tools.web_search.max-repeats | 0         | whole number from 1
            agent-quota.tools.web_search.quota       | budget    | quotas, cost and max-repeats
            agent-quota.tools.web_search             | budget    | quotas, cost and max-repeats
            agent-quota.tools[*_search].quotas       | budget    | followed by one *
            """)
    void invalidPropertyFailsStartupWithFix(String property, String value, String fix) {
        runner.withPropertyValues(property + "=" + value)
                .run(context -> assertThat(context)
                        .getFailure()
                        .hasStackTraceContaining(property)
                        .hasStackTraceContaining(fix));
    }

    @Test
    void disabledQuotasLimitNoTool() {
        runner.withPropertyValues("agent-quota.enabled=false", "agent-quota.tools[*].max-repeats=1")
                .run(context -> assertThat(context.getBean(ToolLimiter.class).hasRules())
                        .isFalse());
    }

    @Test
    void unmatchedPatternIsLoggedOnce(CapturedOutput output) {
        runner.withBean(SearchTools.class)
                .withPropertyValues("agent-quota.tools.web_*.quotas=search", "agent-quota.tools.serach.quotas=search")
                .run(_ -> assertThat(output).contains("tools[serach] matches no tool"));

        assertThat(output.getAll()).containsOnlyOnce("matches no tool");
    }

    @Test
    void decoratorBetweenWrappersPaysOnceAndSubAgentPaysAgain() {
        runner.withPropertyValues("agent-quota.tools.search.quotas=budget", "agent-quota.tools.search.cost=0.25 usd")
                .run(context -> {
                    ToolLimiter limiter = context.getBean(ToolLimiter.class);
                    ToolCallback inner = createTool(limiter, null, false);

                    createTool(limiter, inner, true).call("{}", new ToolContext(Map.of()));
                    assertThat(getSpentUsd(context)).isEqualTo(0.25);
                    createTool(limiter, inner, false).call("{}", new ToolContext(Map.of()));
                    assertThat(getSpentUsd(context)).isEqualTo(0.75);
                });
    }

    private static ToolCallback createTool(ToolLimiter limiter, ToolCallback inner, boolean forwardsContext) {
        ToolCallback tool = FunctionToolCallback.builder(
                        "search",
                        (Object _, ToolContext context) -> inner == null
                                ? "found"
                                : inner.call("{}", forwardsContext ? context : new ToolContext(Map.of())))
                .inputType(Map.class)
                .inputSchema("{}")
                .build();
        return RunScopedToolCallback.wrapTool(tool, Caller.none(), limiter);
    }
}
