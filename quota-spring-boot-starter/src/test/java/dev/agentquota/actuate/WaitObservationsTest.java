package dev.agentquota.actuate;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Caller;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.TimeSource;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import dev.agentquota.spi.QuotaIntegration;
import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationRegistry;
import io.micrometer.observation.tck.TestObservationRegistry;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;
import org.junit.jupiter.api.Test;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.FilteredClassLoader;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;

class WaitObservationsTest {
    private final TestObservationRegistry registry = TestObservationRegistry.create();
    private final ManualTimeSource time = new ManualTimeSource();
    private final QuotaRequest gpu = QuotaRequest.of("gpu").key("acme");

    @Test
    void recordsWaitAsChildOfCallerObservation() {
        runWithSlotHeld((quotas, running) -> {
            Observation caller = Observation.start("caller", registry);
            CompletableFuture<Permit> waiter = caller.scoped(() -> quotas.acquireAsync(gpu.priority(Priority.LOW)));
            running.close();
            waiter.join().close();

            assertThat(registry)
                    .hasNumberOfObservationsWithNameEqualTo("agent.quota.wait", 1)
                    .hasObservationWithNameEqualTo("agent.quota.wait")
                    .that()
                    .hasParentObservationEqualTo(caller)
                    .hasLowCardinalityKeyValue("quota", "gpu")
                    .hasLowCardinalityKeyValue("priority", "low")
                    .hasLowCardinalityKeyValue("outcome", "admitted")
                    .hasHighCardinalityKeyValue("key", "acme")
                    .hasBeenStopped();
        });
    }

    @Test
    void addsRunIdAsHighCardinalityValue() {
        runWithSlotHeld((quotas, running) -> {
            quotas.acquireAsync(gpu.caller(Caller.none().withRun("waits"))).cancel(false);
            try (Scope run = Caller.none().withRun("works").enter()) {
                Observation.start("step", registry).stop();
            }

            assertThat(registry)
                    .hasObservationWithNameEqualTo("agent.quota.wait")
                    .that()
                    .hasHighCardinalityKeyValue("agent.run", "waits")
                    .doesNotHaveLowCardinalityKeyValueWithKey("agent.run");
            assertThat(registry)
                    .hasObservationWithNameEqualTo("step")
                    .that()
                    .hasHighCardinalityKeyValue("agent.run", "works");
        });
    }

    @Test
    void recordsWaitOutcomeAndReason() {
        runWithSlotHeld((quotas, running) -> {
            quotas.acquireAsync(gpu).cancel(false);
            CompletableFuture<Permit> timedOutCall = quotas.acquireAsync(gpu);
            time.advance(Duration.ofMinutes(1));

            assertThat(timedOutCall).isCompletedExceptionally();
            assertThat(registry)
                    .hasAnObservationWithAKeyValue("outcome", "withdrawn")
                    .hasAnObservationWithAKeyValue("outcome", "refused")
                    .hasAnObservationWithAKeyValue("reason", "timeout");
        });
    }

    @Test
    void recordsNoObservationWithoutWait() {
        runWithSlotHeld((quotas, running) -> {
            quotas.tryAcquire(gpu);
            assertThat(registry).doesNotHaveAnyObservation();
        });
    }

    /**
     * Runs {@code test} while the only slot is held, without Actuator or Micrometer Core, which tracing does not need.
     */
    private void runWithSlotHeld(BiConsumer<Quotas, Permit> test) {
        new ApplicationContextRunner()
                .withClassLoader(new FilteredClassLoader("io.micrometer.core", "org.springframework.boot.actuate"))
                .withConfiguration(
                        AutoConfigurations.of(QuotaAutoConfiguration.class, QuotaActuatorAutoConfiguration.class))
                .withBean(ObservationRegistry.class, () -> registry)
                .withBean(TimeSource.class, () -> time)
                .run(context -> {
                    Quotas quotas = context.getBean(Quotas.class);
                    QuotaIntegration.of(quotas).define("gpu", q -> q.totalConcurrency(1));
                    test.accept(quotas, quotas.acquire(gpu));
                });
    }
}
