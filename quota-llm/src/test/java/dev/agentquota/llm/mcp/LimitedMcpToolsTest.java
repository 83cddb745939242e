package dev.agentquota.llm.mcp;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Caller;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Priority;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.llm.tool.ToolQuotas;
import io.modelcontextprotocol.common.McpTransportContext;
import io.modelcontextprotocol.modern.McpSchema;
import io.modelcontextprotocol.modern.server.McpAsyncResponse;
import io.modelcontextprotocol.modern.server.McpSyncResponse;
import io.modelcontextprotocol.modern.server.feature.McpAsyncTool;
import io.modelcontextprotocol.modern.server.feature.McpSyncTool;
import io.modelcontextprotocol.server.McpStatelessServerFeatures.AsyncToolSpecification;
import io.modelcontextprotocol.spec.McpSchema.CallToolRequest;
import io.modelcontextprotocol.spec.McpSchema.CallToolResult;
import io.modelcontextprotocol.spec.McpSchema.Tool;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import reactor.core.Disposable;
import reactor.core.publisher.Mono;

class LimitedMcpToolsTest {
    private static final Map<String, Object> INPUT_SCHEMA = Map.of("type", "object");

    private final ManualTimeSource timeSource = new ManualTimeSource();
    private final Quotas quotas = Quotas.builder()
            .timeSource(timeSource)
            .quota("budget", q -> q.totalRate("1 usd/day"))
            .quota(
                    "search",
                    q -> q.totalRate("1/s").set("total.concurrency", "1").set("backoff", "true"))
            .build();
    private final ToolQuotas tools = ToolQuotas.builder(quotas)
            .tool("web_search", tool -> tool.quotas("budget", "search").cost("0.005 usd"))
            .build();

    @AfterEach
    void closeQuotas() {
        quotas.close();
    }

    private Mono<CallToolResult> callTool(Caller caller, Mono<CallToolResult> result) {
        AsyncToolSpecification specification = new AsyncToolSpecification(
                Tool.builder("web_search", INPUT_SCHEMA).build(), (_, _) -> result);
        return LimitedMcpTools.limitTool(tools, specification)
                .callHandler()
                .apply(
                        McpTransportContext.EMPTY,
                        CallToolRequest.builder("web_search").build())
                .contextWrite(context -> context.put(Caller.class, caller));
    }

    private static Mono<CallToolResult> createResult(String text, boolean isError) {
        return Mono.just(
                CallToolResult.builder().addTextContent(text).isError(isError).build());
    }

    private double getSpentUsd() {
        return quotas.balance("budget", null, "usd").spent().doubleValue();
    }

    @Test
    void waitingCallsAreAdmittedByPriority() {
        List<Priority> admissionOrder = new ArrayList<>();
        for (Priority priority : List.of(Priority.NORMAL, Priority.LOW, Priority.CRITICAL)) {
            callTool(Caller.none().withPriority(priority), createResult("found", false))
                    .subscribe(_ -> admissionOrder.add(priority));
        }

        timeSource.advance(Duration.ofSeconds(3));

        assertThat(admissionOrder).containsExactly(Priority.NORMAL, Priority.CRITICAL, Priority.LOW);
    }

    @Test
    void cancellationChargesRunningCallButNotWaitingCall() {
        Disposable running = callTool(Caller.none(), Mono.never()).subscribe();
        Disposable waiting = callTool(Caller.none(), Mono.never()).subscribe();

        waiting.dispose();
        running.dispose();
        timeSource.advance(Duration.ofSeconds(3));

        assertThat(getSpentUsd()).isEqualTo(0.005);
        assertThat(quotas.stats("search").inFlight()).isZero();
    }

    @ParameterizedTest
    @CsvSource({
        "No results, 0, false",
        "Read timed out, 0.005, false",
        "429 Too Many Requests, 0, true",
        "No results for 429 Too Many Requests, 0, false"
    })
    void errorResultIsClassifiedByItsText(String text, double expectedUsd, boolean backsOff) {
        callTool(Caller.none(), createResult(text, true)).block();

        assertThat(getSpentUsd()).isEqualTo(expectedUsd);
        assertThat(quotas.snapshot("search").adaptations().isEmpty()).isEqualTo(!backsOff);
    }

    @Test
    void modernToolsAreAdmittedWhenTheirBodyRuns() {
        McpSchema.Tool definition =
                McpSchema.Tool.builder("web_search", INPUT_SCHEMA).build();
        McpSchema.CallToolRequest request =
                McpSchema.CallToolRequest.builder("web_search").build();
        McpSchema.CallToolOutcome found = McpSchema.CallToolResult.builder()
                .addContent(McpSchema.TextContent.builder("found").build())
                .build();
        McpSyncTool syncTool =
                LimitedMcpTools.limitTool(tools, McpSyncTool.of(definition, (_, _) -> McpSyncResponse.result(found)));
        McpAsyncTool asyncTool = LimitedMcpTools.limitTool(
                tools, McpAsyncTool.of(definition, (_, _) -> Mono.just(McpAsyncResponse.result(found))));

        try (Scope _ = Caller.none().withMaxWait(Duration.ZERO).enter()) {
            var syncResponse = (McpSyncResponse.Streaming<?>) syncTool.handler().call(null, request);
            var asyncResponse = (McpAsyncResponse.Streaming<?>)
                    asyncTool.handler().call(null, request).block();
            assertThat(getSpentUsd()).isZero();

            assertThat(syncResponse.body().run(null)).isEqualTo(found);
            assertThat(asyncResponse.body().run(null).block().toString())
                    .contains("isError=true", "retry after 1000 ms");
        }
        assertThat(getSpentUsd()).isEqualTo(0.005);
    }
}
