package dev.agentquota.autoconfigure;

import dev.agentquota.BudgetAlertEvent;
import dev.agentquota.Quotas;
import dev.agentquota.SpendEvent;
import dev.agentquota.spi.QuotaIntegration;
import java.time.Duration;
import java.util.List;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.context.ApplicationContext;
import org.springframework.context.SmartLifecycle;

/** Delivers spend and alert events to the application's listeners, and drains the pending events at shutdown. */
final class BillingEventBridge implements SmartInitializingSingleton, SmartLifecycle {
    private static final Duration DRAIN_TIMEOUT = Duration.ofSeconds(10);

    private final ApplicationContext context;
    private volatile List<QuotaIntegration> quotaBeans = List.of();
    private volatile boolean running;

    BillingEventBridge(ApplicationContext context) {
        this.context = context;
    }

    @Override
    public void afterSingletonsInstantiated() {
        quotaBeans = context.getBeansOfType(Quotas.class, false, false).values().stream()
                .filter(QuotaIntegration.class::isInstance)
                .map(QuotaIntegration::of)
                .toList();
        quotaBeans.forEach(quotas -> quotas.setListenerSuppliers(
                new ApplicationListenerLookup<>(context, SpendEvent.class),
                new ApplicationListenerLookup<>(context, BudgetAlertEvent.class)));
    }

    /**
     * Stops after the web server and the executors have finished their work, and before the clients that a listener may
     * use.
     */
    @Override
    public int getPhase() {
        return 1024;
    }

    @Override
    public void start() {
        running = true;
    }

    @Override
    public void stop() {
        running = false;
        quotaBeans.forEach(quotas -> quotas.awaitListeners(DRAIN_TIMEOUT));
    }

    @Override
    public boolean isRunning() {
        return running;
    }
}
