package dev.agentquota.sample.demo;

import com.openai.errors.OpenAIServiceException;
import dev.agentquota.Caller;
import dev.agentquota.Priority;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.Scope;
import dev.agentquota.sample.AlertAgent;
import dev.agentquota.sample.BatchAgent;
import dev.agentquota.sample.ChatAgent;
import dev.agentquota.sample.Customers;
import dev.agentquota.sample.ResearchAgent;
import java.math.BigDecimal;
import java.util.EnumMap;
import java.util.Map;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.boot.context.event.ApplicationReadyEvent;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.event.ContextClosedEvent;
import org.springframework.context.event.EventListener;
import org.springframework.stereotype.Component;

/** Generates more load than the provider allows, and runs incidents. */
@Component
final class TrafficGenerator {
    private static final Log LOG = LogFactory.getLog(TrafficGenerator.class);
    private static final String DOCUMENT = "The quarter's figures were much like those of the last. ".repeat(10);
    private static final String QUESTION = "Why did my export fail?";
    private static final BigDecimal TOP_UP_USD = new BigDecimal("0.02");
    private static final long PAYMENT_DELAY_MILLIS = 6000;

    private final AlertAgent alert;
    private final ChatAgent chat;
    private final BatchAgent batch;
    private final ResearchAgent research;
    private final Customers customers;
    private final ChatClient model;
    private final SelfHostedModel selfHostedModel;
    private final AgentStatistics statistics;
    private final Optional<SimulatedProvider> provider;
    private final ExecutorService executor = Executors.newCachedThreadPool();
    private final Map<Incident, Runnable> stopActions = new EnumMap<>(Incident.class);

    TrafficGenerator(
            AlertAgent alert,
            ChatAgent chat,
            BatchAgent batch,
            ResearchAgent research,
            Customers customers,
            ChatClient model,
            SelfHostedModel selfHostedModel,
            AgentStatistics statistics,
            Optional<SimulatedProvider> provider) {
        this.selfHostedModel = selfHostedModel;
        this.alert = alert;
        this.chat = chat;
        this.batch = batch;
        this.research = research;
        this.customers = customers;
        this.model = model;
        this.statistics = statistics;
        this.provider = provider;
    }

    @EventListener
    void start(ApplicationReadyEvent ready) {
        Binder settings = Binder.get(ready.getApplicationContext().getEnvironment());
        if (settings.bind("demo.traffic", Boolean.class).orElse(false)) {
            startWorkers("alert", "ops", 1, 800, () -> alert.triageAlert("The disk of db-1 is 91% full."));
            startWorkers("chat", "acme", 2, 600, () -> chat.answerQuestion("How do I reset my password?"));
            startWorkers("research", "globex", 1, 2000, () -> research.investigateQuestion(QUESTION));
            startWorkers("batch", "acme", 8, 0, () -> batch.summarizeDocument(DOCUMENT));
            startWorkers("batch", "acme", 2, 0, () -> batch.indexPages(100));
        }
        settings.bind("demo.incident", Incident.class).ifBound(this::startIncident);
    }

    synchronized void startIncident(Incident incident) {
        stopActions.computeIfAbsent(incident, _ -> switch (incident) {
            case RUNAWAY ->
                startWorkers(
                        "runaway",
                        "acme",
                        30,
                        0,
                        () -> model.prompt("Are you sure? Check again.").call().content());
            case BATCH_FLOOD -> startWorkers("batch", "acme", 200, 0, () -> batch.summarizeDocument(DOCUMENT));
            case LOOP ->
                startWorkers(
                        "research",
                        "globex",
                        1,
                        2000,
                        () -> statistics.addMessage("a looping run answered: "
                                + research.investigateQuestion("Search " + SimulatedModel.ENDLESS_LOOP_PHRASE)));
            case SPENT_BUDGET -> startWorkers("research", "initech", 1, 0, () -> researchOrPay("initech"));
            case GPU_FLOOD -> startGpuFlood();
            case HALVED_LIMIT -> startProviderIncident(it -> it.scaleLimits(0.5), it -> it.scaleLimits(1));
            case OUTAGE -> startProviderIncident(it -> it.setDown(true), it -> it.setDown(false));
        });
    }

    synchronized void stopIncident(Incident incident) {
        Optional.ofNullable(stopActions.remove(incident)).ifPresent(Runnable::run);
    }

    @EventListener(ContextClosedEvent.class)
    void stop() {
        executor.shutdownNow();
    }

    private Runnable startGpuFlood() {
        Runnable stopBatch =
                startWorkers("gpu-batch", "acme", 300, 0, () -> selfHostedModel.complete(DOCUMENT.repeat(8)));
        Runnable stopAlerts = startWorkers("gpu-alert", "ops", 1, 500, () -> {
            try (Scope scope = Caller.none().withPriority(Priority.CRITICAL).enter()) {
                selfHostedModel.complete(QUESTION);
            }
        });
        return () -> {
            stopBatch.run();
            stopAlerts.run();
        };
    }

    private Runnable startProviderIncident(
            Consumer<SimulatedProvider> startAction, Consumer<SimulatedProvider> stopAction) {
        provider.ifPresent(startAction);
        return () -> provider.ifPresent(stopAction);
    }

    private void researchOrPay(String customer) throws InterruptedException {
        try {
            research.investigateQuestion(QUESTION);
        } catch (QuotaExceededException refusal) {
            statistics.countRefusal("research", refusal);
            if (refusal.balance()
                    .filter(balance -> customer.equals(balance.key()))
                    .isPresent()) {
                Thread.sleep(PAYMENT_DELAY_MILLIS);
                customers.recordPayment(customer, TOP_UP_USD, "payment-" + UUID.randomUUID());
                statistics.addMessage(customer + " paid " + TOP_UP_USD + " usd");
            } else {
                Thread.sleep(1000);
            }
        }
    }

    /**
     * Starts {@code workerCount} threads that repeat {@code job}. Returns an action that stops them after their current
     * call.
     */
    private Runnable startWorkers(String agent, String customer, int workerCount, long pauseMillis, Job job) {
        AtomicBoolean stopped = new AtomicBoolean();
        for (int i = 0; i < workerCount; i++) {
            executor.execute(() -> {
                try (Scope scope = Caller.agent(agent).withTenant(customer).enter()) {
                    while (!stopped.get() && !executor.isShutdown()) {
                        Thread.sleep(tryRunJob(agent, job) ? pauseMillis : Math.max(pauseMillis, 1000));
                    }
                } catch (InterruptedException e) {
                    Thread.currentThread().interrupt();
                }
            });
        }
        return () -> stopped.set(true);
    }

    private boolean tryRunJob(String agent, Job job) throws InterruptedException {
        try {
            job.run();
            return true;
        } catch (OpenAIServiceException error) {
            statistics.countProviderError(agent);
        } catch (QuotaExceededException refusal) {
            statistics.countRefusal(agent, refusal);
        } catch (CancellationException e) {
            LOG.debug(e);
        } catch (RuntimeException failure) {
            LOG.warn("A call of agent " + agent + " failed: " + failure);
        }
        return false;
    }

    private interface Job {
        void run() throws InterruptedException;
    }
}
