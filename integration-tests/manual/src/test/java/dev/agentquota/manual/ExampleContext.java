package dev.agentquota.manual;

import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.llm.ModelQuotas;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import javax.sql.DataSource;
import org.springframework.ai.chat.client.ChatClient;

/** Declares the application types, fields and methods that the manual's examples assume. */
public abstract class ExampleContext {
    public record Page() {}

    public record Answer(int totalTokens) {}

    public interface Worker {
        CompletableFuture<Answer> solveTask(String task);
    }

    public abstract static class VendorBusyException extends RuntimeException {
        public abstract Duration retryAfter();
    }

    protected Quotas quotas;
    protected QuotaRequest request;
    protected DataSource dataSource;
    protected ChatClient client;
    protected Worker worker;
    protected ModelQuotas models;

    protected abstract Answer callModel();

    protected abstract CompletableFuture<Answer> callModelAsync();

    protected abstract void embedPage(Page page);
}
