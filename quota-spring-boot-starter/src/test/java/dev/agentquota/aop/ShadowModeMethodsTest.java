package dev.agentquota.aop;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Quotas;
import dev.agentquota.TestApp;
import dev.agentquota.annotation.Cost;
import dev.agentquota.annotation.RateLimited;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

class ShadowModeMethodsTest {
    @RegisterExtension
    final TestApp app = new TestApp();

    static class Agent {
        @RateLimited(
                quota = "llm",
                value = "100 tokens/min",
                key = "#tenant",
                cost = @Cost(estimate = "#prompt.length()", actual = "5"))
        public String ask(String tenant, String prompt) {
            return "answer";
        }
    }

    @Test
    void missingKeyOrFailingEstimateDoesNotFailCall() {
        Agent agent = app.start(Agent.class);
        assertThatThrownBy(() -> agent.ask(null, "Why?")).hasMessageContaining("no key");
        assertThatThrownBy(() -> agent.ask("acme", null)).hasMessageContaining("length()");

        app.getBean(Quotas.class).set("llm", "mode", "shadow");

        assertThat(agent.ask(null, "Why?")).isEqualTo("answer");
        assertThat(agent.ask("acme", null)).isEqualTo("answer");
    }
}
