package dev.agentquota.internal.money;

import static java.util.Objects.requireNonNull;

import dev.agentquota.BudgetAlertEvent;
import dev.agentquota.TimeSource;
import dev.agentquota.internal.config.QuotaCatalog;
import dev.agentquota.internal.config.QuotaConfig;
import dev.agentquota.internal.plan.AmountConverter;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.limit.BudgetStatus;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.AlertMarker;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.WriteResult;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Raises budget alerts. When the store reports high spend, this reads the usage and finds the thresholds reached. For
 * each one, the node that first sets a marker in the store raises the alert. A marker's level is the budget plus
 * credit, so an alert repeats within a period only after a raise or a credit has brought usage well below it.
 */
public final class BudgetAlertMonitor {
    /** Tolerance for floating-point error when spend equals a threshold exactly. */
    private static final double EPSILON = 1e-13;

    /** How far below its threshold a raise or a credit must bring usage to re-arm an alert. */
    private static final double REARM_MARGIN = 0.05;

    private record AlertTarget(String quota, @Nullable String key) {}

    private record CheckRequest(ClaimItem item, @Nullable Limit refusedBy) {}

    private final QuotaCatalog catalog;
    private final QuotaStore store;
    private final TimeSource timeSource;
    private final UsageLedger ledger;
    private final AlertDelivery delivery;
    private final Consumer<BudgetAlertEvent> alertCounter;
    private volatile boolean countsWithoutListeners;

    /**
     * The targets being checked, each with its queued follow-up check, so that a target has at most one read in flight.
     */
    private final Map<AlertTarget, Optional<CheckRequest>> activeChecks = new ConcurrentHashMap<>();

    public BudgetAlertMonitor(
            QuotaCatalog catalog,
            QuotaStore store,
            TimeSource timeSource,
            UsageLedger ledger,
            AlertDelivery delivery,
            Consumer<BudgetAlertEvent> alertCounter) {
        this.catalog = catalog;
        this.store = store;
        this.timeSource = timeSource;
        this.ledger = ledger;
        this.delivery = delivery;
        this.alertCounter = alertCounter;
    }

    /** Enables counting alerts even if there is no listener. */
    public void enableCounting() {
        countsWithoutListeners = true;
    }

    private boolean isEnabled() {
        return countsWithoutListeners || delivery.hasListeners();
    }

    public void onHighSpend(ClaimItem item) {
        if (isEnabled()) {
            requestCheck(new CheckRequest(item, null));
        }
    }

    /** Requests a check if a refusal by a budget reaches the 100% threshold. */
    public void onBudgetRefusal(BlockReason blockReason, BudgetStatus budgetStatus) {
        QuotaPlan quotaPlan = blockReason.quotaPlan();
        if (!budgetStatus.budget().isRunLimit()
                && isEnabled()
                && findReachedThresholds(quotaPlan.config(), budgetStatus, true).contains(1.0)) {
            requestCheck(new CheckRequest(
                    blockReason.isKeyScoped()
                            ? quotaPlan.config().createKeyItem(quotaPlan.getKeyOrAnonymous(), quotaPlan.policy())
                            : quotaPlan.config().createTotalItem(),
                    budgetStatus.budget()));
        }
    }

    private void requestCheck(CheckRequest check) {
        AlertTarget target = new AlertTarget(check.item.scope().getQuota(), check.item.key());
        if (activeChecks
                .merge(
                        target,
                        Optional.empty(),
                        (next, _) -> next.filter(pending -> pending.refusedBy != null)
                                .or(() -> Optional.of(check)))
                .isEmpty()) {
            runChecks(target, check);
        }
    }

    /** If the store completes synchronously, follow-up checks run in this loop to avoid recursion. */
    @SuppressWarnings("FutureReturnValueIgnored") // after a failure, the key's next call triggers another check
    private void runChecks(AlertTarget target, CheckRequest first) {
        for (CheckRequest check = first; check != null; check = pollNextCheck(target)) {
            CompletableFuture<?> completion = checkThresholds(check);
            if (!completion.isDone()) {
                completion.whenComplete((result, failure) ->
                        Optional.ofNullable(pollNextCheck(target)).ifPresent(next -> runChecks(target, next)));
                return;
            }
        }
    }

    private @Nullable CheckRequest pollNextCheck(AlertTarget target) {
        return activeChecks.remove(target, Optional.empty())
                ? null
                : requireNonNull(activeChecks.put(target, Optional.empty())).orElseThrow();
    }

    private CompletableFuture<?> checkThresholds(CheckRequest check) {
        return CompletableFuture.completedFuture(List.of(check.item))
                .thenCompose(store::readUsage)
                .thenCompose(readings -> {
                    QuotaConfig config =
                            catalog.getQuota(check.item.scope().getQuota()).getConfig();
                    CompletableFuture<Void> raised = CompletableFuture.completedFuture(null);
                    for (BudgetStatus budgetStatus : readings.get(0).budgets()) {
                        for (double threshold : findReachedThresholds(
                                config, budgetStatus, budgetStatus.budget().equals(check.refusedBy))) {
                            raised = raiseAlert(check.item, budgetStatus, threshold, raised);
                        }
                    }
                    return raised;
                });
    }

    private static List<Double> findReachedThresholds(
            QuotaConfig config, BudgetStatus budgetStatus, boolean isRefused) {
        return budgetStatus.getEffectiveLimit() <= 0
                ? List.of()
                : config.alertThresholds.findReached(
                        budgetStatus.getSpentAmount() / budgetStatus.getEffectiveLimit() + EPSILON, isRefused);
    }

    /** Markers are set concurrently, but listeners receive lower thresholds first. */
    private CompletableFuture<Void> raiseAlert(
            ClaimItem item, BudgetStatus budgetStatus, double threshold, CompletableFuture<Void> previousAlert) {
        Limit budget = budgetStatus.budget();
        // A node without listeners uses a separate marker, so that it cannot suppress the alert on a node with
        // listeners.
        boolean hasListeners = delivery.hasListeners();
        String markerName = (hasListeners ? "" : "unheard ") + threshold + " of " + budget.getUnit() + "/"
                + budget.getPeriodMicros();
        long expiresAt =
                budget.isCalendarBudget() ? budgetStatus.resetsAt() : timeSource.nowMicros() + budget.getPeriodMicros();
        double level =
                AmountConverter.toDecimal(budgetStatus.getEffectiveLimit()).doubleValue();
        double rearmLevel = threshold <= REARM_MARGIN
                ? Double.MAX_VALUE
                : Math.max(level, budgetStatus.getSpentAmount() / (threshold - REARM_MARGIN + EPSILON));
        String quota = item.scope().getQuota();
        BudgetAlertEvent alert = new BudgetAlertEvent(
                ledger.createRecordId(),
                quota,
                item.key(),
                threshold,
                AmountConverter.toBalance(quota, item.key(), budgetStatus));
        return store.raiseAlert(
                        item,
                        new AlertMarker(markerName, level, rearmLevel, expiresAt),
                        hasListeners ? AlertCodec.encodeAlert(alert) : null,
                        AlertDelivery.LEASE_MICROS)
                .thenAcceptBoth(previousAlert.exceptionally(_ -> null), (writeResult, _) -> {
                    if (writeResult == WriteResult.APPLIED) {
                        alertCounter.accept(alert);
                        if (hasListeners) {
                            delivery.deliverAlert(alert);
                        }
                    }
                });
    }
}
