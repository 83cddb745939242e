package dev.agentquota.autoconfigure;

import static dev.agentquota.TestApp.catchRefusal;
import static java.util.concurrent.TimeUnit.MINUTES;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Balance;
import dev.agentquota.BudgetAlertEvent;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.SpendBy;
import dev.agentquota.SpendEvent;
import dev.agentquota.SpendRow;
import dev.agentquota.TestApp;
import dev.agentquota.annotation.Cost;
import dev.agentquota.annotation.RateLimited;
import dev.agentquota.spi.QuotaIntegration;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.time.ZoneId;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.boot.env.YamlPropertySourceLoader;
import org.springframework.context.ApplicationListener;
import org.springframework.context.PayloadApplicationEvent;
import org.springframework.context.SmartLifecycle;
import org.springframework.context.annotation.Lazy;
import org.springframework.context.event.EventListener;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.core.annotation.Order;
import org.springframework.core.env.SystemEnvironmentPropertySource;
import org.springframework.core.io.ByteArrayResource;
import org.springframework.security.context.DelegatingApplicationListener;

/** Tests holds, events, alerts and the ledger in a Spring application. */
class BillingConfigurationTest {
    private static final String BUDGET_PREFIX = "agent-quota.quotas.budget.";

    @RegisterExtension
    final TestApp app = new TestApp().withProperties(BUDGET_PREFIX + "per-key.rate=10 usd/month");

    static class RecordingListener {
        final BlockingQueue<SpendEvent> spendEvents = new LinkedBlockingQueue<>();
        final BlockingQueue<Double> alerts = new LinkedBlockingQueue<>();

        @EventListener
        void onSpend(SpendEvent event) {
            spendEvents.add(event);
        }

        @EventListener
        void onAlert(BudgetAlertEvent alert) {
            alerts.add(alert.threshold());
        }
    }

    static class FaultyListener {
        final CompletableFuture<Void> unblocked = new CompletableFuture<>();

        @Order(1)
        @EventListener({SpendEvent.class, BudgetAlertEvent.class})
        void blockUntilReleased() {
            unblocked.join();
        }

        @Order(0)
        @EventListener({SpendEvent.class, BudgetAlertEvent.class})
        void throwException() {
            throw new IllegalStateException("The mail server is down");
        }
    }

    @Test
    void blockingOrThrowingListenerDoesNotAffectCallsOrOtherListeners() throws Exception {
        FaultyListener faultyListener = app.start(FaultyListener.class, RecordingListener.class);
        RecordingListener listener = app.getBean(RecordingListener.class);
        recordSpend(3);
        recordSpend(5);

        assertThat(listener.spendEvents.poll(1, MINUTES).amount("usd")).isEqualByComparingTo("3");
        assertThat(listener.spendEvents.poll(1, MINUTES).amount("usd")).isEqualByComparingTo("5");
        assertThat(listener.alerts.poll(1, MINUTES)).isEqualTo(0.8);
        faultyListener.unblocked.complete(null);
    }

    @Lazy
    static class LazyTypedListener implements ApplicationListener<PayloadApplicationEvent<SpendEvent>> {
        final AtomicInteger eventCount = new AtomicInteger();

        @Override
        public void onApplicationEvent(PayloadApplicationEvent<SpendEvent> event) {
            eventCount.incrementAndGet();
        }
    }

    @Test
    void deliversEventsToLazyLateAndParentListeners() {
        List<SpendEvent> receivedEvents = new CopyOnWriteArrayList<>();
        GenericApplicationContext parent = new GenericApplicationContext();
        parent.addApplicationListener(ApplicationListener.<SpendEvent>forPayload(receivedEvents::add));
        parent.refresh();
        app.context.setParent(parent);
        app.refresh(LazyTypedListener.class);
        recordSpend(1);
        app.context.addApplicationListener(ApplicationListener.<SpendEvent>forPayload(receivedEvents::add));
        recordSpend(1);
        awaitListeners();

        assertThat(app.getBean(LazyTypedListener.class).eventCount).hasValue(2);
        assertThat(receivedEvents).hasSize(3);
    }

    @Test
    void ignoresSpringCatchAllListeners() {
        app.context.addApplicationListener(new DelegatingApplicationListener());
        app.refresh(Agent.class);
        assertThat(new ApplicationListenerLookup<>(app.context, SpendEvent.class).get())
                .isEmpty();
    }

    /** Ends calls while the context stops, as a web server's graceful shutdown does. */
    static class DrainingServer implements SmartLifecycle {
        final List<SpendEvent> receivedEvents = new CopyOnWriteArrayList<>();
        final List<Permit> running = new ArrayList<>();

        @EventListener
        void onSpend(SpendEvent event) throws InterruptedException {
            Thread.sleep(20);
            receivedEvents.add(event);
        }

        @Override
        public void start() {}

        @Override
        public void stop() {
            running.forEach(Permit::close);
        }

        @Override
        public boolean isRunning() {
            return true;
        }
    }

    @Test
    void deliversEventsOfCallsEndingDuringShutdown() {
        DrainingServer server = app.start(DrainingServer.class);
        IntStream.range(0, 5).forEach(call -> server.running.add(app.getQuotas().acquire(createRequest(1))));
        app.context.close();
        assertThat(server.receivedEvents).hasSize(5);
    }

    static class Agent {
        @RateLimited(
                quota = "budget",
                key = "'acme'",
                maxWait = "0",
                cost = @Cost(unit = "usd", estimate = "1", atMost = "#maxCost", actual = "#result"))
        public CompletableFuture<Double> ask(double maxCost, CompletableFuture<Double> costFuture) {
            return costFuture;
        }
    }

    @Test
    void annotatedCallHoldsMaxCostUntilCompletion() {
        Agent agent = app.start(Agent.class);
        CompletableFuture<Double> costFuture = new CompletableFuture<>();
        CompletableFuture<Double> first = agent.ask(9.5, costFuture);

        Balance balance =
                catchRefusal(() -> agent.ask(1, costFuture).join()).balance().orElseThrow();
        assertThat(balance.held()).isEqualByComparingTo("9.5");
        assertThat(balance.spent()).isZero();

        costFuture.complete(2.0);
        assertThat(first).isCompletedWithValue(2.0);
        assertThat(agent.ask(1, costFuture)).isCompletedWithValue(2.0);
        assertThat(app.getQuotas().balance("budget", "acme", "usd").remaining()).isEqualByComparingTo("6");
    }

    @ParameterizedTest
    @ValueSource(
            strings = {"alert-at: 50%, 100%", "alertAt: [100%, 50 %]", "ALERT_AT: [0.5, 1.0]", "alert-at: 50% 100%"})
    void parsesAlertThresholdsInEachFormat(String line) throws IOException {
        loadYaml("agent-quota.quotas.budget: {" + (line.contains("[") ? line : line.replace(": ", ": '") + "'") + "}");
        assertThat(exhaustBudgetAndGetAlerts()).containsExactly(0.5, 1.0);
    }

    @Test
    void yamlOffDisablesAlerts() throws IOException {
        loadYaml("agent-quota.quotas.budget.alert-at: off");
        assertThat(exhaustBudgetAndGetAlerts()).isEmpty();
    }

    @Test
    void readsAlertAndLedgerSettingsFromEnvironment() {
        app.context
                .getEnvironment()
                .getPropertySources()
                .addFirst(new SystemEnvironmentPropertySource(
                        "systemEnvironment",
                        Map.of(
                                "AGENT_QUOTA_QUOTAS_BUDGET_ALERT_AT", "25%,75%",
                                "AGENT_QUOTA_QUOTAS_BUDGET_LEDGER", "FALSE",
                                "AGENT_QUOTA_LEDGER_RETENTION", "400")));
        assertThat(exhaustBudgetAndGetAlerts()).containsExactly(0.25, 0.75);
        assertThat(app.getBean(QuotaProperties.class).ledger().retention()).isEqualTo("400");
        assertThat(app.getBean(RecordingListener.class).spendEvents).isEmpty();
        assertThatThrownBy(() -> readDailyReport("budget")).hasMessageContaining("keeps no ledger");
    }

    @Test
    void keepsLedgerWithoutBudgetWhenEnabled() {
        app.withProperties("agent-quota.quotas.api.total.rate=5/s", "agent-quota.quotas.api.ledger=true")
                .refresh(RecordingListener.class);
        app.getQuotas().acquire(QuotaRequest.of("api")).close();
        assertThat(readDailyReport("api").get(0).amount("requests")).isOne();
    }

    @ParameterizedTest
    @ValueSource(strings = {"7", "7d", "7 Days", "1 week", "P7D"})
    void expiresLedgerEntriesAfterRetention(String retention) {
        app.withProperties("agent-quota.ledger.retention=" + retention).refresh(RecordingListener.class);
        recordSpend(1);
        app.time.advance(Duration.ofDays(7));
        assertThat(readDailyReport("budget")).hasSize(1);
        app.time.advance(Duration.ofDays(2));
        assertThat(readDailyReport("budget")).isEmpty();
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            agent-quota.ledger.retention=1h         | from a day to 100 years
            agent-quota.ledger.retention=soon       | such as 400d
            agent-quota.ledger.retension=1          | ledger.retention
            agent-quota.quotas.budget.alert-at=80   | '80%'
            agent-quota.quotas.budget.alert-at=     | 'none'
            agent-quota.quotas.budget.ledger=always | one of true, false
            """)
    void invalidValueFailsStartup(String property, String expectedMessage) {
        assertThat(app.withProperties(property).getStartupFailure(RecordingListener.class))
                .contains(expectedMessage);
    }

    @Test
    void ledgerDaysUseConfiguredZone() {
        app.withProperties("agent-quota.zone=Asia/Tokyo").refresh(RecordingListener.class);
        LocalDate today = QuotaIntegration.of(app.getQuotas()).getCurrentDate();
        Instant now = Instant.EPOCH.plus(app.time.nowMicros(), ChronoUnit.MICROS);
        app.time.advance(Duration.between(
                        now,
                        today.plusDays(1).atStartOfDay(ZoneId.of("Asia/Tokyo")).toInstant())
                .minusSeconds(1));
        recordSpend(1);
        app.time.advance(Duration.ofSeconds(1));
        recordSpend(2);
        assertThat(readDailyReport("budget")).extracting(SpendRow::day).containsExactly(today, today.plusDays(1));
    }

    private void loadYaml(String text) throws IOException {
        new YamlPropertySourceLoader()
                .load("yaml", new ByteArrayResource(text.getBytes(StandardCharsets.UTF_8)))
                .forEach(app.context.getEnvironment().getPropertySources()::addLast);
    }

    private Collection<Double> exhaustBudgetAndGetAlerts() {
        RecordingListener listener = app.start(RecordingListener.class);
        recordSpend(10);
        awaitListeners();
        return listener.alerts;
    }

    private List<SpendRow> readDailyReport(String quota) {
        return app.getQuotas().spendReport(quota, LocalDate.EPOCH, LocalDate.MAX, SpendBy.DAY);
    }

    private static QuotaRequest createRequest(double usd) {
        return QuotaRequest.of("budget").key("acme").cost("usd", usd);
    }

    private void recordSpend(double usd) {
        app.getQuotas().acquire(createRequest(usd)).close();
    }

    private void awaitListeners() {
        QuotaIntegration.of(app.getQuotas()).awaitListeners(Duration.ofMinutes(1));
    }
}
