package dev.agentquota.actuate;

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSpec;
import dev.agentquota.Quotas;
import dev.agentquota.spi.QuotaIntegration;
import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

class QuotaMeterBinderTest {
    private final ManualTimeSource time = new ManualTimeSource();
    private final Quotas quotas = Quotas.builder()
            .timeSource(time)
            .quota("pool", q -> q.totalRate("1/min"))
            .build();
    private final MeterRegistry registry = new SimpleMeterRegistry();
    private final QuotaMeterBinder binder = new QuotaMeterBinder(quotas);
    private final QuotaRequest llm = QuotaRequest.of("llm");

    @AfterEach
    void closeFixtures() {
        binder.close();
        quotas.close();
    }

    @Test
    void countsDecisionsWaitersAndSlots() {
        defineQuotaAndBind(q -> q.totalConcurrency(1));
        Permit running = quotas.acquire(llm.priority(Priority.LOW));
        quotas.tryAcquire(llm);
        CompletableFuture<Permit> highPriorityCall = quotas.acquireAsync(llm.priority(Priority.HIGH));

        assertThat(readMeter("decisions", "outcome", "admitted", "priority", "low"))
                .isEqualTo(1);
        assertThat(readMeter("decisions", "outcome", "refused", "priority", "normal", "reason", "limit"))
                .isEqualTo(1);
        assertThat(readMeter("waiting", "priority", "high")).isEqualTo(1);
        assertThat(readMeter("inflight")).isEqualTo(1);
        assertThat(readMeter("usage", "unit", "slots")).isEqualTo(1);

        CompletableFuture<Void> checkpoint = CompletableFuture.runAsync(running::checkpoint);
        highPriorityCall.join().close();
        checkpoint.join();
        assertThat(readMeter("yielded")).isEqualTo(1);
    }

    @Test
    void tracksLimitAcrossReconfigurationAndCountsSettledCost() {
        defineQuotaAndBind(q -> q.totalRate("1000 tokens/min"));
        try (Permit permit = quotas.acquire(llm.cost("tokens", 600))) {
            permit.settle("tokens", 250);
        }
        assertThat(readMeter("spent", "unit", "tokens")).isEqualTo(250);
        assertThat(readMeter("usage", "unit", "tokens", "period", "1m")).isEqualTo(0.25);

        quotas.set("llm", "total.rate", "500 tokens/min");
        assertThat(readMeter("limit", "unit", "tokens")).isEqualTo(500);
        assertThat(readMeter("usage", "unit", "tokens")).isEqualTo(0.5);
        quotas.set("llm", "total.rate", "unlimited");
        assertThat(readMeter("usage", "unit", "tokens")).isNaN();
    }

    @Test
    void countsBorrowedAndShadowedCalls() {
        defineQuotaAndBind(q -> q.totalRate("100/min")
                .perKeyRate("1/min")
                .set("per-key.borrow", "2x")
                .set("keys.trial.mode", "shadow"));
        quotas.tryAcquire(llm.key("acme"));
        quotas.tryAcquire(llm.key("acme"));
        assertThat(readMeter("borrowed")).isEqualTo(1);
        for (int i = 0; i < 3; i++) {
            quotas.tryAcquire(llm.key("trial"));
        }
        assertThat(readMeter("shadowed", "reason", "limit")).isEqualTo(1);
    }

    @Test
    void reportsAdaptationFactor() {
        defineQuotaAndBind(
                q -> q.perKeyRate("100/min").set("breaker.failure-rate", "50%").set("breaker.min-calls", "1"));
        try (Permit permit = quotas.acquire(llm.key("flaky"))) {
            permit.fail(new IllegalStateException());
        }
        assertThat(readMeter("adaptation.factor", "kind", "breaker")).isEqualTo(0.5);
        assertThat(readMeter("adaptation.factor", "kind", "backoff")).isEqualTo(1);
    }

    @Test
    void discoversQuotasAndUnitsAddedAfterBinding() {
        binder.bindTo(registry);
        QuotaIntegration.of(quotas).define("llm", q -> q.totalRate("10/min"));
        quotas.acquire(llm.cost("usd", 0.5)).close();
        await().atMost(Duration.ofMinutes(1)).ignoreExceptions().until(() -> readMeter("spent", "unit", "usd") == 0.5);
        assertThat(readMeter("decisions", "outcome", "admitted", "priority", "normal"))
                .isEqualTo(1);
    }

    @Test
    void meterCountIsIndependentOfKeyCount() {
        defineQuotaAndBind(q -> q.perKeyRate("1/h").set("max-keys", "100"));
        List<Meter> before = registry.getMeters();
        for (int i = 0; i < 10_000; i++) {
            quotas.tryAcquire(llm.key("tenant-" + i));
        }
        binder.bindTo(registry);
        assertThat(registry.getMeters()).hasSameSizeAs(before);
        assertThat(readMeter("decisions", "priority", "normal", "reason", "too_many_keys"))
                .isEqualTo(9_900);
    }

    @Test
    void boundsSeriesPerQuotaAndKeepsDetailForConfiguredQuotas() {
        for (int i = 0; i < 2000; i++) {
            QuotaIntegration.of(quotas).define("a" + i, q -> q.totalRate("1/min"));
        }
        defineQuotaAndBind(q -> q.totalRate("1/min"));
        quotas.tryAcquire(llm.priority(Priority.HIGH));
        quotas.tryAcquire(llm.priority(Priority.LOW));

        assertThat(registry.getMeters()).hasSizeLessThan(2000 * 10);
        assertThat(readMeter("decisions", "outcome", "refused", "priority", "all", "reason", "all"))
                .isEqualTo(1);
        assertThat(registry.get("agent.quota.waiting").tag("quota", "pool").gauges())
                .hasSize(Priority.values().length);
    }

    @Test
    void countsSpendByModelWithCreditAndAlerts() {
        defineQuotaAndBind(q -> q.perKeyRate("10 usd/month"));
        assertThat(readMeter("alerts", "unit", "usd", "threshold", "0.8")).isZero();
        quotas.credit("llm", "acme", "15 usd", "paid");
        quotas.credit("llm", "acme", "15 usd", "paid");
        quotas.credit("llm", "acme", "-5 usd", "refunded");
        quotas.acquire(llm.key("acme").model("big").cost("usd", 16)).close();
        IntStream.range(0, 500)
                .forEach(i -> quotas.acquire(llm.key("k" + i).model("m" + i).cost("usd", 1))
                        .close());
        binder.bindTo(registry);

        assertThat(readMeter("credit", "unit", "usd", "direction", "given")).isEqualTo(15);
        assertThat(readMeter("credit", "unit", "usd", "direction", "taken")).isEqualTo(5);
        assertThat(readMeter("alerts", "unit", "usd", "threshold", "0.8")).isEqualTo(1);
        assertThat(readMeter("model.spent", "unit", "usd", "model", "big")).isEqualTo(16);
        assertThat(readMeter("model.spent", "unit", "usd", "model", "other")).isEqualTo(451);
        assertThat(registry.get("agent.quota.model.spent").meters()).hasSize(51);
    }

    private void defineQuotaAndBind(Consumer<QuotaSpec> settings) {
        QuotaIntegration.of(quotas).define("llm", settings);
        binder.bindTo(registry);
    }

    private double readMeter(String name, String... tags) {
        Meter meter = registry.get("agent.quota." + name)
                .tag("quota", "llm")
                .tags(tags)
                .meter();
        return meter.measure().iterator().next().getValue();
    }
}
