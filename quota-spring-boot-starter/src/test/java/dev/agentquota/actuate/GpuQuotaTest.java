package dev.agentquota.actuate;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Caller;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.annotation.ConcurrencyQuota;
import dev.agentquota.annotation.Cost;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;

/** Weighted concurrency, {@code auto} and {@code kv-cache} through annotations, properties and meters. */
class GpuQuotaTest {

    static class Trainer {
        @ConcurrencyQuota(value = 8, quota = "card", maxWait = "0", cost = @Cost(unit = "gb", estimate = "#gigabytes"))
        public CompletableFuture<Void> train(double gigabytes, CompletableFuture<Void> work) {
            return work;
        }
    }

    @Test
    void annotatedMethodHoldsItsCostUntilWorkCompletes() {
        new ApplicationContextRunner()
                .withConfiguration(AutoConfigurations.of(QuotaAutoConfiguration.class))
                .withBean(Trainer.class)
                .withPropertyValues("agent-quota.quotas.card.total.concurrency=80 GB")
                .run(context -> {
                    Trainer trainer = context.getBean(Trainer.class);
                    CompletableFuture<Void> work = new CompletableFuture<>();
                    assertThat(trainer.train(40, work)).isNotDone();
                    assertThat(trainer.train(40, work)).isNotDone();

                    assertThatThrownBy(() -> trainer.train(40, work).getNow(null))
                            .hasRootCauseInstanceOf(QuotaExceededException.class)
                            .hasMessageContaining("concurrency 80 gb");
                    work.complete(null);
                    assertThat(trainer.train(80, work)).isCompleted();
                });
    }

    @Test
    void metersShowLimitQueueDelayAndCache() {
        ManualTimeSource timeSource = new ManualTimeSource();
        try (Quotas quotas = Quotas.builder()
                .timeSource(timeSource)
                .quota("gpu", quota -> quota.set("total.concurrency", "auto").set("kv-cache", "460k tokens"))
                .build()) {
            Permit permit = quotas.acquire(
                    QuotaRequest.of("gpu").caller(Caller.none().withRun()).cost("input-tokens", 1000));
            timeSource.advance(Duration.ofSeconds(1));
            permit.recordQueueDelay(Duration.ofMillis(200));
            Permit later = quotas.acquire(QuotaRequest.of("gpu").cost("input-tokens", 1000));
            timeSource.advance(Duration.ofSeconds(1));
            later.recordQueueDelay(Duration.ofMillis(300));

            MeterRegistry registry = new SimpleMeterRegistry();
            QuotaMeters meters = new QuotaMeters(registry, "gpu", quotas.stats("gpu"), true);
            meters.registerNewMeters();

            assertThat(registry.get("agent.quota.limit")
                            .tag("unit", "input-tokens")
                            .gauge()
                            .value())
                    .isEqualTo(16_000);
            assertThat(registry.get("agent.quota.queue.delay").timeGauge().value())
                    .isEqualTo(0.3);
            assertThat(registry.get("agent.quota.kv.cache.used").gauge().value())
                    .isEqualTo(1000);
            assertThat(registry.get("agent.quota.kv.cache.capacity").gauge().value())
                    .isEqualTo(460_000);
        }
    }
}
