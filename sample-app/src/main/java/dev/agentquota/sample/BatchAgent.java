package dev.agentquota.sample;

import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.ConcurrencyQuota;
import org.jspecify.annotations.Nullable;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.stereotype.Service;

/** A low-priority agent with an unbounded backlog. It borrows unused capacity and yields it to other agents. */
@Service
@AgentPriority(value = Priority.LOW, agent = "batch")
public class BatchAgent {
    private final ChatClient model;

    BatchAgent(ChatClient model) {
        this.model = model;
    }

    public @Nullable String summarizeDocument(String document) {
        return model.prompt()
                .system("Summarise this document.")
                .user(document)
                .call()
                .content();
    }

    /** Holds a GPU slot for a long time, and yields it to higher-priority calls between pages. */
    @ConcurrencyQuota(quota = "gpu")
    public void indexPages(int pageCount) throws InterruptedException {
        for (int page = 0; page < pageCount; page++) {
            Thread.sleep(20); // simulates the GPU work for one page
            Permit.current().checkpoint();
        }
    }
}
