package dev.agentquota;

import static java.util.concurrent.TimeUnit.MINUTES;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.spi.QuotaIntegration;
import java.time.Duration;
import java.time.LocalDate;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/** Tests the delivery of spend events and budget alerts to listeners. */
class BillingListenersTest {
    private static final QuotaRequest ONE_CENT_REQUEST =
            QuotaRequest.of("q").key("acme").cost("usd", 0.01);

    private final CompletableFuture<Void> unblocked = new CompletableFuture<>();
    private final QuotasBuilder builder =
            Quotas.builder().timeSource(new ManualTimeSource()).quota("q", q -> q.perKeyRate("1000 usd/month"));

    @AfterEach
    void unblockListener() {
        unblocked.complete(null);
    }

    @Test
    void listenerQueueOverflowDropsOnlyThatListenersEvents() throws Exception {
        AtomicInteger slowListenerEventCount = new AtomicInteger();
        Semaphore receivedEvents = new Semaphore(0);
        try (Quotas quotas = builder.onSpend(spend -> {
                    unblocked.join();
                    slowListenerEventCount.incrementAndGet();
                })
                .onSpend(spend -> receivedEvents.release())
                .build()) {
            for (int batch = 0; batch < 70; batch++) {
                IntStream.range(0, 1000)
                        .forEach(call -> quotas.acquire(ONE_CENT_REQUEST).close());
                assertThat(receivedEvents.tryAcquire(1000, 1, MINUTES)).isTrue();
            }
            unblockListener();
            QuotaIntegration.of(quotas).awaitListeners(Duration.ofMinutes(1));

            assertThat(slowListenerEventCount).hasValue(65_536);
            assertThat(quotas.balance("q", "acme", "usd").spent()).isEqualByComparingTo("700");
            assertThat(quotas.spendReport("q", LocalDate.EPOCH, LocalDate.MAX)
                            .get(0)
                            .amount("usd"))
                    .isEqualByComparingTo("700");
        }
    }

    @Test
    void throwingListenerReceivesNextEvent() {
        AtomicInteger eventCount = new AtomicInteger();
        try (Quotas quotas = builder.onSpend(spend -> {
                    throw new AssertionError("failure " + eventCount.incrementAndGet());
                })
                .build()) {
            quotas.acquire(ONE_CENT_REQUEST).close();
            quotas.acquire(ONE_CENT_REQUEST).close();
            QuotaIntegration.of(quotas).awaitListeners(Duration.ofMinutes(1));
            assertThat(eventCount).hasValue(2);
        }
    }

    @Test
    void countedAlertIsStillDeliveredToLaterListener() {
        List<Double> thresholds = new CopyOnWriteArrayList<>();
        try (QuotaIntegration quotas = QuotaIntegration.of(builder.build())) {
            quotas.enableAlertCounting();
            quotas.acquire(ONE_CENT_REQUEST.cost("usd", 800)).close();
            quotas.acquire(ONE_CENT_REQUEST).close();
            assertThat(quotas.stats("q").alerts()).isEqualTo(Map.of("usd", Map.of(0.8, 1L, 1.0, 0L)));

            List<Consumer<BudgetAlertEvent>> listeners = List.of(alert -> thresholds.add(alert.threshold()));
            quotas.setListenerSuppliers(List::of, () -> listeners);
            quotas.acquire(ONE_CENT_REQUEST).close();
            quotas.awaitListeners(Duration.ofMinutes(1));
            assertThat(thresholds).containsExactly(0.8);
        }
    }
}
