package dev.agentquota.internal.money;

import dev.agentquota.BudgetAlertEvent;
import dev.agentquota.TimeSource;
import dev.agentquota.internal.config.QuotaCatalog;
import dev.agentquota.internal.support.EngineLog;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.SharedEntryStore;
import dev.agentquota.store.StoredAlert;
import dev.agentquota.store.UsageScope;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/**
 * Delivers stored alerts at least once: a transactional outbox. The node that holds an alert's lease passes it to each
 * listener, retries those that throw with exponential backoff, and acknowledges it when all have returned. If that node
 * stops, the lease ends and any node with listeners delivers the alert again, with the same id.
 *
 * <p>The timer runs only while this node has undelivered alerts, or while the store may have some from another process.
 */
@SuppressWarnings("FutureReturnValueIgnored") // if a renewal or a release fails, the lease ends and the alert repeats
public final class AlertDelivery {
    static final long LEASE_MICROS = TimeUnit.SECONDS.toMicros(20);

    private static final long TICK_MICROS = TimeUnit.SECONDS.toMicros(2);
    private static final long MAX_RETRY_DELAY_MICROS = TimeUnit.MINUTES.toMicros(10);
    private static final int LEASE_BATCH_SIZE = 256;

    /** An alert whose lease this node holds. Guarded by the monitor of the enclosing instance. */
    private static final class LeasedAlert {
        final BudgetAlertEvent event;
        final long leasedAt;
        final List<Consumer<BudgetAlertEvent>> failedListeners = new ArrayList<>();
        int runningCount;
        long renewedAt;
        long retryAt;

        LeasedAlert(BudgetAlertEvent event, long now) {
            this.event = event;
            this.leasedAt = now;
            this.renewedAt = now;
        }

        boolean isDelivered() {
            return runningCount == 0 && failedListeners.isEmpty();
        }
    }

    private final QuotaCatalog catalog;
    private final QuotaStore store;
    private final TimeSource timeSource;
    private final EventDispatcher<BudgetAlertEvent> dispatcher;
    private final Map<String, LeasedAlert> leasedAlerts = new LinkedHashMap<>();

    /** On a store that is not shared, the time by which the leases of an earlier process have ended. */
    private long pollUntil;

    private boolean isTickScheduled;
    private volatile boolean closed;

    public AlertDelivery(
            QuotaCatalog catalog,
            QuotaStore store,
            TimeSource timeSource,
            EventDispatcher<BudgetAlertEvent> dispatcher) {
        this.catalog = catalog;
        this.store = store;
        this.timeSource = timeSource;
        this.dispatcher = dispatcher;
    }

    boolean hasListeners() {
        return dispatcher.hasListeners();
    }

    /** Starts to look for alerts that other processes left undelivered. Call it whenever listeners have been added. */
    public synchronized void startPolling() {
        if (isStoreDurable() && hasListeners()) {
            pollUntil = store.isShared() ? Long.MAX_VALUE : timeSource.nowMicros() + LEASE_MICROS;
            scheduleTick(0);
        }
    }

    private boolean isStoreDurable() {
        return !store.getSharedEntryStore().equals(SharedEntryStore.NONE);
    }

    /** Delivers an alert that the store has just leased to this node. */
    synchronized void deliverAlert(BudgetAlertEvent event) {
        LeasedAlert alert = new LeasedAlert(event, timeSource.nowMicros());
        if (leasedAlerts.putIfAbsent(event.id(), alert) == null) {
            submitDeliveries(alert, dispatcher.getListeners());
            scheduleTick(TICK_MICROS);
        }
    }

    private void submitDeliveries(LeasedAlert alert, List<Consumer<BudgetAlertEvent>> listeners) {
        for (Consumer<BudgetAlertEvent> listener : listeners) {
            if (dispatcher.submitDelivery(listener, () -> invokeListener(alert, listener))) {
                alert.runningCount++;
            } else {
                alert.failedListeners.add(listener);
            }
        }
    }

    private void invokeListener(LeasedAlert alert, Consumer<BudgetAlertEvent> listener) {
        boolean succeeded = false;
        try {
            // After close, a delivery could not be acknowledged, so it is left to the next process.
            if (!(closed && isStoreDurable())) {
                listener.accept(alert.event);
                succeeded = true;
            }
        } finally {
            if (recordOutcome(alert, listener, succeeded)) {
                acknowledgeAlert(alert);
            }
        }
    }

    /** Returns whether the alert is now delivered to every listener. */
    private synchronized boolean recordOutcome(
            LeasedAlert alert, Consumer<BudgetAlertEvent> listener, boolean succeeded) {
        alert.runningCount--;
        if (!succeeded) {
            long now = timeSource.nowMicros();
            alert.failedListeners.add(listener);
            alert.retryAt = now + Math.min(MAX_RETRY_DELAY_MICROS, now - alert.leasedAt);
        }
        return alert.isDelivered();
    }

    /** The alert stays leased until the store confirms, so that a failed acknowledgement is retried and not the delivery. */
    private void acknowledgeAlert(LeasedAlert alert) {
        store.acknowledgeAlert(getScope(alert), alert.event.id()).thenRun(() -> removeAlert(alert));
    }

    private synchronized void removeAlert(LeasedAlert alert) {
        leasedAlerts.remove(alert.event.id());
    }

    private UsageScope getScope(LeasedAlert alert) {
        return catalog.getQuota(alert.event.quota()).getConfig().totalScope;
    }

    private void scheduleTick(long delayMicros) {
        if (!isTickScheduled && !closed) {
            isTickScheduled = true;
            timeSource.schedule(timeSource.nowMicros() + delayMicros, this::runTick);
        }
    }

    /** The store is called outside the monitor, because its threads complete futures that need the monitor. */
    private void runTick() {
        long now = timeSource.nowMicros();
        List<Runnable> storeWrites = new ArrayList<>();
        boolean shouldPoll;
        synchronized (this) {
            if (closed) {
                return;
            }
            leasedAlerts.values().removeIf(alert -> isExpired(alert, now));
            leasedAlerts.values().forEach(alert -> maintainAlert(alert, now, storeWrites));
            shouldPoll = pollUntil > 0;
        }
        storeWrites.forEach(Runnable::run);
        (shouldPoll && getLeasedCount() < LEASE_BATCH_SIZE
                        ? store.leaseAlerts(LEASE_BATCH_SIZE, LEASE_MICROS)
                                .thenAccept(alerts -> onAlertsLeased(alerts, now))
                        : CompletableFuture.<Void>completedFuture(null))
                .whenComplete((_, _) -> finishTick());
    }

    private static boolean isExpired(LeasedAlert alert, long now) {
        boolean isExpired = now - alert.leasedAt >= StoredAlert.RETENTION_MICROS;
        if (isExpired && !alert.isDelivered()) {
            EngineLog.warn("A budget alert could not be delivered within 24 hours, and is dropped: id="
                    + alert.event.id() + ", quota=" + MessageText.quote(alert.event.quota()));
        }
        return isExpired;
    }

    private void maintainAlert(LeasedAlert alert, long now, List<Runnable> storeWrites) {
        if (!alert.failedListeners.isEmpty() && now >= alert.retryAt) {
            List<Consumer<BudgetAlertEvent>> listeners = List.copyOf(alert.failedListeners);
            alert.failedListeners.clear();
            submitDeliveries(alert, listeners);
        }
        if (now - alert.renewedAt >= LEASE_MICROS / 3) {
            alert.renewedAt = now;
            storeWrites.add(
                    alert.isDelivered()
                            ? () -> acknowledgeAlert(alert)
                            : () -> store.renewAlertLease(getScope(alert), alert.event.id(), LEASE_MICROS));
        }
    }

    private synchronized int getLeasedCount() {
        return leasedAlerts.size();
    }

    private synchronized void onAlertsLeased(List<StoredAlert> alerts, long polledAt) {
        if (alerts.isEmpty() && polledAt > pollUntil) {
            pollUntil = 0;
        }
        // Another application that shares the store may define other quotas.
        alerts.stream()
                .filter(alert -> catalog.findQuota(alert.quota()) != null)
                .map(AlertCodec::decodeAlert)
                .forEach(this::deliverAlert);
    }

    private synchronized void finishTick() {
        isTickScheduled = false;
        if (pollUntil > 0 || !leasedAlerts.isEmpty()) {
            scheduleTick(TICK_MICROS);
        }
    }

    /** Stops the deliveries that have not started, so that only a running one can still need the store. */
    public void stopDeliveries() {
        closed = true;
    }

    /** Ends this node's leases, so that another node or the next process delivers its alerts without delay. */
    public void releaseLeases() {
        List<LeasedAlert> undelivered;
        synchronized (this) {
            undelivered = leasedAlerts.values().stream()
                    .filter(alert -> !alert.isDelivered())
                    .toList();
        }
        undelivered.forEach(alert -> store.renewAlertLease(getScope(alert), alert.event.id(), 0));
    }
}
