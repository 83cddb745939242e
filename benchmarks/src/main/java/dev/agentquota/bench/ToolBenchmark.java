package dev.agentquota.bench;

import dev.agentquota.Caller;
import dev.agentquota.Scope;
import dev.agentquota.ai.model.RunScopedToolCallback;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import java.util.Map;
import java.util.stream.IntStream;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;
import org.springframework.ai.chat.model.ToolContext;
import org.springframework.ai.tool.ToolCallback;
import org.springframework.ai.tool.definition.ToolDefinition;
import org.springframework.context.ConfigurableApplicationContext;

/** Measures a Spring AI tool that does no work, called in a run as its tool loop would call it. */
@State(org.openjdk.jmh.annotations.Scope.Thread)
public class ToolBenchmark {
    private record SearchTool(ToolDefinition definition, String result) implements ToolCallback {
        @Override
        public ToolDefinition getToolDefinition() {
            return definition;
        }

        @Override
        public String call(String input) {
            return result;
        }
    }

    /** More distinct arguments than the repeat check keeps, so that no call is skipped. */
    private static final String[] ARGUMENTS = IntStream.range(0, 1024)
            .mapToObj(index -> "{\"query\": \"failed export " + index + "\"}")
            .toArray(String[]::new);

    @Param("unlimited")
    public String toolName;

    private final ToolContext toolContext = new ToolContext(Map.of());
    private final Caller caller = Caller.tenant("acme").withRun();
    private ConfigurableApplicationContext context;
    private ToolCallback tool;
    private int callCount;

    static void addRows(BenchmarkReport report) {
        Map.of("a rate", "limited", "a rate, a price on a budget and max-repeats", "priced")
                .forEach((description, name) -> report.addRow(
                        "Configured tool call, " + description,
                        () -> BenchmarkReport.compareTimings(
                                JmhRunner.measure("ToolBenchmark.callTool", 1, "toolName=" + name),
                                "no settings",
                                JmhRunner.measure("ToolBenchmark.callTool", 1))));
    }

    @Setup
    public void createTool() {
        context = BenchmarkApplication.builder()
                .properties(
                        "agent-quota.store=local",
                        "agent-quota.quotas.search.total.rate=" + BenchmarkApplication.HIGH_RATE,
                        "agent-quota.quotas.budget.key-by=tenant",
                        "agent-quota.quotas.budget.per-key.rate=1000M usd/month",
                        "agent-quota.tools.limited.quotas=search",
                        "agent-quota.tools.priced.quotas=budget, search",
                        "agent-quota.tools.priced.cost=0.005 usd",
                        "agent-quota.tools.priced.max-repeats=5")
                .run();
        ToolDefinition definition = ToolDefinition.builder()
                .name(toolName)
                .description("Searches")
                .inputSchema("{}")
                .build();
        tool = RunScopedToolCallback.wrapTool(
                new SearchTool(definition, "A search result. ".repeat(60)),
                Caller.none(),
                context.getBean(ToolLimiter.class));
    }

    @TearDown
    public void closeContext() {
        context.close();
    }

    @Benchmark
    public String callTool() {
        try (Scope _ = caller.enter()) {
            return tool.call(ARGUMENTS[callCount++ & (ARGUMENTS.length - 1)], toolContext);
        }
    }
}
