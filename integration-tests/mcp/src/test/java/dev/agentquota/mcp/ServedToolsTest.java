package dev.agentquota.mcp;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Caller;
import dev.agentquota.SpendBy;
import dev.agentquota.SpendRow;
import dev.agentquota.annotation.RateLimited;
import dev.agentquota.spi.QuotaIntegration;
import io.modelcontextprotocol.client.McpSyncClient;
import io.modelcontextprotocol.spec.McpError;
import io.modelcontextprotocol.spec.McpSchema.CallToolRequest;
import io.modelcontextprotocol.spec.McpSchema.CallToolResult;
import java.time.Duration;
import java.time.LocalDate;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.junit.jupiter.api.Test;
import org.springframework.ai.mcp.annotation.McpTool;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.http.HttpHeaders;
import org.springframework.http.HttpStatus;
import org.springframework.web.client.HttpClientErrorException;

/** The tools that the application serves, limited by configuration alone. */
@SpringBootTest(
        classes = {ToolServerFixture.ServerConfiguration.class, ServedToolsTest.Tools.class},
        webEnvironment = SpringBootTest.WebEnvironment.RANDOM_PORT,
        properties = {
            "agent-quota.quotas.search.key-by=tenant",
            "agent-quota.quotas.search.total.rate=1/s",
            "agent-quota.quotas.slow.total.rate=2/h",
            "agent-quota.quotas.slow.ledger=true",
            "agent-quota.quotas.upstream.total.rate=100/s",
            "agent-quota.quotas.upstream.backoff=true",
            "agent-quota.tools[*].quotas=budget",
            "agent-quota.tools[*].cost=0.005 usd",
            "agent-quota.tools.web_search.quotas=search",
            "agent-quota.tools.annotated.quotas=slow",
            "agent-quota.tools.failing.quotas=upstream"
        })
public class ServedToolsTest extends ToolServerFixture {
    private static final List<String> SERVED_TENANTS = new CopyOnWriteArrayList<>();

    public static class Tools {
        @McpTool(name = "web_search", description = "Searches")
        public String search(String query) {
            SERVED_TENANTS.add(Caller.current().tenant());
            return "found";
        }

        @RateLimited(quota = "slow")
        @McpTool(description = "Searches")
        public String annotated(String query) {
            return "found";
        }

        @McpTool(description = "Fails")
        public String failing(String query) {
            throw HttpClientErrorException.create(
                    HttpStatus.valueOf(query),
                    HttpStatus.valueOf(query).getReasonPhrase(),
                    new HttpHeaders(),
                    null,
                    null);
        }
    }

    static CallToolResult callTool(McpSyncClient client, String name, String query) {
        return client.callTool(
                CallToolRequest.builder(name).arguments(Map.of("query", query)).build());
    }

    @Test
    void floodingTenantsShareToolFairlyAndUrgentCallGoesFirst() {
        callTool(connectAs("first"), "web_search", "q");
        SERVED_TENANTS.clear();
        try (ExecutorService executor = Executors.newVirtualThreadPerTaskExecutor()) {
            int waitingCount = 0;
            for (String tenant : List.of("acme", "globex", "urgent")) {
                McpSyncClient client = connectAs(tenant);
                for (int i = 0; i < (tenant.equals("urgent") ? 1 : 5); i++, waitingCount++) {
                    executor.execute(() -> callTool(client, "web_search", "q"));
                }
                int expectedWaitingCount = waitingCount;
                await().atMost(Duration.ofSeconds(30)).until(() -> countWaitingCalls("search") == expectedWaitingCount);
            }
            for (int i = 1; i <= waitingCount; i++) {
                int expectedServedCount = i;
                timeSource.advance(Duration.ofSeconds(1));
                await().atMost(Duration.ofSeconds(30)).until(() -> SERVED_TENANTS.size() == expectedServedCount);
            }
        }

        assertThat(SERVED_TENANTS.getFirst()).isEqualTo("urgent");
        assertThat(SERVED_TENANTS.subList(1, 5)).containsExactlyInAnyOrder("acme", "acme", "globex", "globex");
        assertThat(getSpentUsd("globex")).isEqualTo(0.025);
    }

    @Test
    void annotatedAndConfiguredToolPaysEachQuotaOnce() {
        McpSyncClient client = connectAs("acme");

        assertThat(callTool(client, "annotated", "q").isError()).isFalse();
        assertThat(callTool(client, "annotated", "q").isError()).isFalse();
        assertThat(callTool(client, "annotated", "q").isError()).isTrue();

        assertThat(getSpentUsd("acme")).isEqualTo(0.01);
        LocalDate today = QuotaIntegration.of(quotas).getCurrentDate();
        assertThat(quotas.spendReport("slow", today, today, SpendBy.TOOL))
                .extracting(SpendRow::tool)
                .containsExactly("annotated");
    }

    @Test
    void refusalIsErrorResultWithWaitAndNoKey() {
        quotas.set("budget", "keys.initech.rate", "0.005 usd/day");
        McpSyncClient client = connectAs("initech");
        callTool(client, "annotated", "q");

        CallToolResult refusal = callTool(client, "annotated", "q");

        assertThat(refusal.isError()).isTrue();
        assertThat(refusal.toString()).contains("LIMIT", "retry after").doesNotContain("initech");
    }

    @Test
    void errorIsRefundedAnd429DrivesBackoff() {
        McpSyncClient client = connectAs("acme");

        callTool(client, "failing", "NOT_FOUND");
        assertThat(quotas.snapshot("upstream").adaptations()).isEmpty();
        CallToolResult result = callTool(client, "failing", "TOO_MANY_REQUESTS");

        assertThat(quotas.snapshot("upstream").adaptations()).as("%s", result).isNotEmpty();
        assertThat(getSpentUsd("acme")).isZero();
        assertThat(quotas.balance("budget", "acme", "requests").spent()).isEqualByComparingTo("2");
    }

    @Test
    void missingTenantIsProtocolErrorAndNoResult() {
        assertThatThrownBy(() -> callTool(connectAs(""), "web_search", "q")).isInstanceOf(McpError.class);
    }
}
