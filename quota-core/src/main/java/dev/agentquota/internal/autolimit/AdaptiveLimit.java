package dev.agentquota.internal.autolimit;

import dev.agentquota.QuotaSnapshot;
import dev.agentquota.TimeSource;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.plan.CallObserver;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Costs;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.SharedEntry;
import java.util.List;
import java.util.Map;
import java.util.function.LongSupplier;

/**
 * The adaptive limit of one quota. It adds one concurrency limit to the quota's total, and feeds the running calls to the
 * {@link LimitController}. It has no timer: calls drive it, and a waiting call is retried every second.
 *
 * <p>Its monitor guards all state. It calls neither the store nor the scheduler while it holds that.
 */
public final class AdaptiveLimit {

    private static final int INITIAL_CALL_COUNT = 16;
    private static final double MAX_LIMIT = 1e12;

    private final Quota quota;
    private final QuotaStore store;
    private final TimeSource timeSource;
    private final Runnable onLimitRaised;
    private final SharedLimit sharedLimit;
    private final QueueDelayEstimator estimator = new QueueDelayEstimator();
    private LimitController controller;

    /** Calls, until one gives {@code input-tokens}. */
    private String unit = Limit.SLOTS;

    private double meanCost = 1;
    /** The cost of the latest admitted call. */
    private double lastCost;

    private double localLoad;
    private double remoteLoad;

    // The last result of addLimit, reused because stores compare limit sets by identity.
    private LimitSet baseLimits = LimitSet.NONE;
    private LimitSet combinedLimits = LimitSet.NONE;
    private Limit currentLimit;

    public AdaptiveLimit(Quota quota, QuotaStore store, TimeSource timeSource, Runnable onLimitRaised) {
        this.quota = quota;
        this.store = store;
        this.timeSource = timeSource;
        this.onLimitRaised = onLimitRaised;
        this.sharedLimit = new SharedLimit(quota.name, store);
        this.controller = new LimitController(INITIAL_CALL_COUNT, timeSource.nowMicros());
        this.currentLimit = createLimit();
    }

    /** Returns the claim item of the quota's total with the adaptive limit added. */
    public ClaimItem addLimit(ClaimItem total, long now) {
        updateIfDue(now);
        synchronized (this) {
            if (unit.equals(Limit.SLOTS) && total.costs().getAmount(Limit.INPUT_TOKENS) > 0) {
                meanCost = total.costs().getAmount(Limit.INPUT_TOKENS);
                switchUnit(
                        Limit.INPUT_TOKENS,
                        Math.min(MAX_LIMIT, controller.getState().limit() * meanCost),
                        now);
            }
            double cost = getCost(total.costs());
            if (total.limitFilter() != ClaimItem.LimitFilter.RATES) {
                controller.recordDemand(localLoad + remoteLoad + cost);
            }
            if (baseLimits != total.limits()) {
                baseLimits = total.limits();
                combinedLimits = baseLimits.withEnforcedLimit(currentLimit);
            }
            boolean hasCost = unit.equals(Limit.SLOTS) || total.costs().hasUnit(unit);
            return total.withLimits(combinedLimits)
                    .withCosts(hasCost ? total.costs() : total.costs().with(unit, cost));
        }
    }

    /** A call that gives no tokens, among calls that do, counts as an average one. */
    private double getCost(Costs costs) {
        return unit.equals(Limit.SLOTS) ? 1 : costs.hasUnit(unit) ? costs.getAmount(unit) : Math.ceil(meanCost);
    }

    private void switchUnit(String newUnit, double limit, long now) {
        unit = newUnit;
        controller = new LimitController(limit, now);
        localLoad = remoteLoad = 0;
        refreshLimit();
    }

    private void refreshLimit() {
        Limit limit = createLimit();
        if (!limit.equals(currentLimit)) {
            currentLimit = limit;
            baseLimits = LimitSet.NONE;
        }
    }

    /** A scaled limit admits any one call when nothing else runs. */
    private Limit createLimit() {
        double amount = Math.clamp(Math.floor(controller.getState().limit()), 1, MAX_LIMIT);
        return Limit.ofConcurrency(unit, amount).multiplyBy(1, Limit.Role.SCALED);
    }

    private void updateIfDue(long now) {
        Limit limit;
        synchronized (this) {
            if (!controller.isUpdateDue(now)) {
                return;
            }
            limit = currentLimit;
        }
        double clusterLoad = store.isShared() ? readClusterLoad(limit) : 0;
        changeLimit(now, () -> {
            if (controller.isUpdateDue(now) && limit.getUnit().equals(unit)) {
                remoteLoad = Math.max(0, clusterLoad - localLoad);
                controller.update(quota.getConfig().targetQueueDelayMicros, localLoad + remoteLoad, meanCost, now);
            }
        });
    }

    private double readClusterLoad(Limit limit) {
        return store.getCachedUsage(ClaimItem.of(quota.getConfig().totalScope, null, LimitSet.of(List.of(limit))))[0];
    }

    /** Runs {@code change} under the monitor, and publishes its result. */
    private void changeLimit(long now, Runnable change) {
        LimitController.State previous;
        SharedLimit.Decision decision;
        synchronized (this) {
            previous = controller.getState();
            change.run();
            decision = new SharedLimit.Decision(unit, controller.getState());
            refreshLimit();
        }
        if (!decision.state().equals(previous)) {
            sharedLimit.publishDecision(decision, now);
        }
        if (decision.state().limit() > previous.limit()) {
            onLimitRaised.run();
        }
    }

    public static boolean hasSharedLimit(Map<String, SharedEntry> controlEntries) {
        return SharedLimit.hasEntry(controlEntries);
    }

    /** Adopts the limit that another node has published. */
    public void onControlEntries(Map<String, SharedEntry> controlEntries, long now) {
        SharedLimit.Decision decision = sharedLimit.readNewDecision(controlEntries);
        if (decision == null) {
            return;
        }
        synchronized (this) {
            if (unit.equals(Limit.SLOTS) && decision.unit().equals(Limit.INPUT_TOKENS)) {
                meanCost = Math.max(1, decision.state().limit() / INITIAL_CALL_COUNT);
                switchUnit(Limit.INPUT_TOKENS, decision.state().limit(), now);
            }
            if (unit.equals(decision.unit())) {
                controller.adoptState(decision.state(), localLoad + remoteLoad, now);
                refreshLimit();
            }
        }
        onLimitRaised.run();
    }

    /** Starts again from the initial limit. */
    public void reset(long now) {
        changeLimit(
                now,
                () -> controller.adoptState(
                        new LimitController.State(INITIAL_CALL_COUNT * meanCost, 0, true),
                        localLoad + remoteLoad,
                        now));
    }

    public QuotaSnapshot.Use describeLimit() {
        Limit limit;
        synchronized (this) {
            limit = currentLimit;
        }
        return new QuotaSnapshot.Use(
                quota.name,
                limit + " (auto)",
                limit.getUnit(),
                limit.getAmount(),
                null,
                limit.getAmount(),
                readClusterLoad(limit),
                "total.concurrency",
                "auto",
                false);
    }

    public synchronized long getQueueDelayMicros(long now) {
        return controller.getQueueDelayMicros(now);
    }

    public synchronized CallObserver onCallAdmitted(Costs costs, long now) {
        double cost = getCost(costs);
        double typicalCost = Math.min(cost, lastCost);
        if (controller.getState().isSlowStart()
                && typicalCost > controller.getState().limit()) {
            // The initial limit came from a tiny call, such as a health check, and would run these calls one at a time.
            meanCost = typicalCost;
            controller.adoptState(
                    new LimitController.State(
                            Math.min(MAX_LIMIT, INITIAL_CALL_COUNT * typicalCost),
                            controller.getState().baselineMicros(),
                            true),
                    localLoad + remoteLoad,
                    now);
            refreshLimit();
        }
        lastCost = cost;
        meanCost = Math.max(1, meanCost + (cost - meanCost) / INITIAL_CALL_COUNT);
        localLoad += cost;
        DelaySample sample = new DelaySample(now, cost, localLoad + remoteLoad);
        sample.isQueued = estimator.arePermitsRecordingPromptly();
        controller.onCallSent(sample);
        return new ObservedCall(controller, sample, costs);
    }

    /** Chooses the best source of one call's delay. The first measurement counts. */
    private final class ObservedCall implements CallObserver {
        /** Replaced when the unit changes, after which this call no longer counts. */
        private final LimitController owner;

        private final DelaySample sample;
        private final Costs estimates;

        ObservedCall(LimitController owner, DelaySample sample, Costs estimates) {
            this.owner = owner;
            this.sample = sample;
            this.estimates = estimates;
        }

        @Override
        public void onQueueDelay(long delayMicros) {
            long now = timeSource.nowMicros();
            recordDelay(now, () -> {
                estimator.onDelayRecorded(
                        delayMicros, now - sample.sentAt, quota.getConfig().targetQueueDelayMicros, now);
                return delayMicros;
            });
        }

        @Override
        public void onStreamSent() {
            synchronized (AdaptiveLimit.this) {
                sample.isQueued = !sample.isClosed;
                sample.prefillMicros = estimator.predictPrefillMicros(getInputTokens());
            }
        }

        @Override
        public void onFirstContent() {
            long now = timeSource.nowMicros();
            recordDelay(now, () -> estimator.estimateFromFirstContent(now - sample.sentAt, getInputTokens(), now));
        }

        private double getInputTokens() {
            return Math.max(0, estimates.getAmount(Limit.INPUT_TOKENS));
        }

        @Override
        public void onServerTimings(long queueMicros, long serviceMicros) {
            if (queueMicros < 0 && serviceMicros < 0) {
                return;
            }
            long now = timeSource.nowMicros();
            recordDelay(now, () -> {
                estimator.onDelayReported(now);
                return queueMicros >= 0 ? queueMicros : Math.max(0, now - sample.sentAt - serviceMicros);
            });
        }

        private void recordDelay(long now, LongSupplier measurement) {
            synchronized (AdaptiveLimit.this) {
                long delayMicros =
                        sample.isMeasured() || sample.isClosed ? DelaySample.UNKNOWN : measurement.getAsLong();
                if (delayMicros != DelaySample.UNKNOWN) {
                    owner.onCallMeasured(sample, delayMicros);
                }
            }
            updateIfDue(now);
        }

        @Override
        public void onOverload() {
            long now = timeSource.nowMicros();
            changeLimit(now, () -> owner.onOverload(sample, meanCost, now));
        }

        @Override
        public void onClosed(Costs settled, boolean isSuccess) {
            long now = timeSource.nowMicros();
            if (isSuccess) {
                recordDelay(
                        now,
                        () -> estimator.estimateFromDuration(now - sample.sentAt, estimates.mergeWith(settled), now));
            }
            synchronized (AdaptiveLimit.this) {
                owner.onCallClosed(sample);
                localLoad -= owner == controller ? sample.cost : 0;
            }
        }
    }
}
