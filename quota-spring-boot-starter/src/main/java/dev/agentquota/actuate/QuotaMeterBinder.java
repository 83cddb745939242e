package dev.agentquota.actuate;

import dev.agentquota.Quotas;
import dev.agentquota.spi.QuotaIntegration;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.binder.MeterBinder;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.context.ApplicationListener;
import org.springframework.context.event.ContextRefreshedEvent;
import org.springframework.scheduling.concurrent.CustomizableThreadFactory;

/**
 * Registers the meters of every quota. Quotas, limits and units can be added at any time, so they are polled once a
 * second, which keeps registration off the call path.
 */
final class QuotaMeterBinder implements MeterBinder, ApplicationListener<ContextRefreshedEvent>, AutoCloseable {
    /** The maximum number of quotas that get a series for each priority and reason. */
    private static final int MAX_DETAILED_QUOTA_COUNT = 50;

    private static final Log log = LogFactory.getLog(QuotaMeterBinder.class);

    private final Quotas quotas;
    private final Map<MeterRegistry, Map<String, QuotaMeters>> metersByRegistry = new HashMap<>();
    private final ScheduledExecutorService scheduler;

    QuotaMeterBinder(Quotas quotas) {
        this.quotas = quotas;
        CustomizableThreadFactory threadFactory = new CustomizableThreadFactory("agent-quota-meters-");
        threadFactory.setDaemon(true);
        this.scheduler = Executors.newSingleThreadScheduledExecutor(threadFactory);
    }

    @Override
    @SuppressWarnings("FutureReturnValueIgnored") // the task logs its failures, and close() cancels it
    public synchronized void bindTo(MeterRegistry registry) {
        if (metersByRegistry.isEmpty()) {
            QuotaIntegration.of(quotas).enableAlertCounting();
            scheduler.scheduleWithFixedDelay(this::registerNewMeters, 1, 1, TimeUnit.SECONDS);
        }
        metersByRegistry.putIfAbsent(registry, new HashMap<>());
        registerNewMeters();
    }

    @Override
    public void onApplicationEvent(ContextRefreshedEvent event) {
        registerNewMeters();
    }

    private synchronized void registerNewMeters() {
        try {
            metersByRegistry.forEach(this::registerNewMeters);
        } catch (RuntimeException e) {
            log.warn("Could not register the meters of a quota", e);
        }
    }

    private void registerNewMeters(MeterRegistry registry, Map<String, QuotaMeters> meters) {
        List<String> newQuotaNames = quotas.names().stream()
                .filter(name -> !meters.containsKey(name))
                .sorted(Comparator.comparing(name -> !hasConfiguredTotal(name)))
                .toList();
        for (String name : newQuotaNames) {
            meters.put(
                    name,
                    new QuotaMeters(registry, name, quotas.stats(name), meters.size() < MAX_DETAILED_QUOTA_COUNT));
        }
        meters.values().forEach(QuotaMeters::registerNewMeters);
    }

    /**
     * A quota with a configured total is a shared pool, so it gets detailed meters before quotas that annotations
     * define for one method.
     */
    private boolean hasConfiguredTotal(String quota) {
        return quotas.stats(quota).total().stream()
                .anyMatch(usage -> usage.layer().equals("configuration"));
    }

    @Override
    public void close() {
        scheduler.shutdownNow();
    }
}
