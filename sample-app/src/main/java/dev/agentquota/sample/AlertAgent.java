package dev.agentquota.sample;

import dev.agentquota.Priority;
import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.ConcurrencyQuota;
import org.jspecify.annotations.Nullable;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.stereotype.Service;

/**
 * A latency-critical agent. It has the highest priority in every queue, and part of the model's limit is reserved for
 * it.
 */
@Service
@AgentPriority(value = Priority.CRITICAL, agent = "alert", tenant = "'ops'")
public class AlertAgent {
    private final ChatClient model;

    AlertAgent(ChatClient model) {
        this.model = model;
    }

    @ConcurrencyQuota(quota = "gpu")
    public @Nullable String triageAlert(String alert) {
        return model.prompt()
                .system("Say how urgent this alert is.")
                .user(alert)
                .call()
                .content();
    }
}
