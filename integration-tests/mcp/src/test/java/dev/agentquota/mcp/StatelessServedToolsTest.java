package dev.agentquota.mcp;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.test.context.TestPropertySource;

/** A synchronous, stateless server whose tools are callbacks. */
@SpringBootTest(
        classes = {ToolServerFixture.ServerConfiguration.class, AsyncServedToolsTest.Tools.class},
        webEnvironment = SpringBootTest.WebEnvironment.RANDOM_PORT)
@TestPropertySource(
        properties = {
            "spring.ai.mcp.server.protocol=STATELESS",
            "agent-quota.tools[*].quotas=budget",
            "agent-quota.tools[*].cost=0.25 usd"
        })
class StatelessServedToolsTest extends ToolServerFixture {
    @Test
    void chargesTenantOfHttpRequestOnce() {
        ServedToolsTest.callTool(connectAs("globex"), "search", "q");

        assertThat(getSpentUsd("globex")).isEqualTo(0.25);
    }
}
