package dev.agentquota.sample.demo;

import com.github.benmanes.caffeine.cache.Caffeine;
import dev.agentquota.BudgetAlertEvent;
import dev.agentquota.Priority;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaListener;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.autoconfigure.QuotasCustomizer;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.jspecify.annotations.Nullable;
import org.springframework.context.event.EventListener;
import org.springframework.stereotype.Component;

/** Counts each agent's calls to the models and its failed jobs, and keeps the most recent event messages. */
@Component
final class AgentStatistics implements QuotasCustomizer {
    private static final Set<String> MODEL_QUOTAS = Set.of("llm", "self-hosted");
    private static final int MAX_AGENT_COUNT = 50;
    private static final int WINDOW_SECONDS = 5;
    private static final String ROW_FORMAT = "%-9s %-9s %8s %8s %8s %8s %8s %16s\n";
    private static final int MAX_MESSAGE_COUNT = 4;

    private final Map<String, Row> rows = Caffeine.newBuilder()
            .maximumSize(MAX_AGENT_COUNT)
            .<String, Row>build()
            .asMap();
    private final Deque<String> messages = new ArrayDeque<>();

    @Override
    public void customize(QuotasBuilder builder) {
        builder.listener(decision -> {
            if (decision.admitted() && MODEL_QUOTAS.contains(decision.quota())) {
                getRow(decision.key()).recordAdmission(decision);
            }
        });
        builder.waitListener((quota, key, priority) -> {
            AtomicInteger waiting = MODEL_QUOTAS.contains(quota) ? getRow(key).waiting : new AtomicInteger();
            waiting.incrementAndGet();
            return decision -> waiting.decrementAndGet();
        });
    }

    void countProviderError(String agent) {
        getRow(agent).providerErrors.incrementAndGet();
    }

    void countRefusal(String agent, QuotaExceededException refusal) {
        getRow(agent).refused.incrementAndGet();
        if (refusal.balance().isPresent()) {
            addMessage("%s was stopped by %s (%s)".formatted(agent, refusal.limit(), refusal.reason()));
        }
    }

    @EventListener
    void onBudgetAlert(BudgetAlertEvent alert) {
        addMessage("%s has used %.0f%% of its budget".formatted(alert.key(), 100 * alert.threshold()));
    }

    synchronized void addMessage(String message) {
        messages.remove(message);
        messages.add(message);
        if (messages.size() > MAX_MESSAGE_COUNT) {
            messages.remove();
        }
    }

    synchronized List<String> getMessages() {
        return List.copyOf(messages);
    }

    String renderTable() {
        StringBuilder table = new StringBuilder(String.format(
                ROW_FORMAT,
                "agent",
                "priority",
                "admitted",
                "calls/s",
                "waiting",
                "wait ms",
                "refused",
                "provider errors"));
        new TreeMap<>(rows).forEach((agent, row) -> table.append(row.formatRow(agent)));
        return table.toString();
    }

    private Row getRow(@Nullable String agent) {
        return rows.computeIfAbsent(String.valueOf(agent), _ -> new Row());
    }

    private record Admission(long atNanos, Duration waited) {}

    private static final class Row {
        final AtomicInteger waiting = new AtomicInteger();
        final AtomicInteger refused = new AtomicInteger();
        final AtomicInteger providerErrors = new AtomicInteger();
        private final Deque<Admission> recentAdmissions = new ArrayDeque<>();
        private Priority priority = Priority.NORMAL;
        private long admitted;

        synchronized void recordAdmission(QuotaListener.Decision decision) {
            priority = decision.priority();
            admitted++;
            recentAdmissions.add(new Admission(System.nanoTime(), decision.waited()));
            evictExpired();
        }

        synchronized String formatRow(String agent) {
            evictExpired();
            double meanWaitMillis = recentAdmissions.stream()
                    .mapToLong(call -> call.waited().toMillis())
                    .average()
                    .orElse(0);
            double callsPerSecond = (double) recentAdmissions.size() / WINDOW_SECONDS;
            return String.format(
                    ROW_FORMAT,
                    agent,
                    priority,
                    admitted,
                    callsPerSecond,
                    waiting,
                    Math.round(meanWaitMillis),
                    refused,
                    providerErrors);
        }

        private void evictExpired() {
            long now = System.nanoTime();
            recentAdmissions.removeIf(call -> now - call.atNanos() > TimeUnit.SECONDS.toNanos(WINDOW_SECONDS));
        }
    }
}
