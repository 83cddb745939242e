package dev.agentquota.spi;

import dev.agentquota.BudgetAlertEvent;
import dev.agentquota.Quotas;
import dev.agentquota.SpendEvent;
import java.time.Duration;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Supplier;

/** Subscribes to audit, spend and alert events. */
public interface EventSubscriptions {
    /** Runs {@code action} with {@code author} instead of {@code code} as the audit log author of its changes. */
    <T> T callAsAuthor(String author, Supplier<T> action);

    /** Adds a listener for audit records. It is called on the thread that made the change. */
    void addAuditListener(Consumer<AuditRecord> listener);

    /**
     * Supplies event listeners in addition to the builder's. The suppliers are invoked on callers' threads for each
     * event, so they must be fast.
     */
    void setListenerSuppliers(
            Supplier<List<Consumer<SpendEvent>>> spendListeners,
            Supplier<List<Consumer<BudgetAlertEvent>>> alertListeners);

    /**
     * Waits up to {@code timeout} for the spend and alert listeners to process pending events. It also works after
     * {@link Quotas#close}.
     */
    void awaitListeners(Duration timeout);

    /** Makes {@link dev.agentquota.QuotaStats#alerts} count alerts even if there is no alert listener. */
    void enableAlertCounting();
}
