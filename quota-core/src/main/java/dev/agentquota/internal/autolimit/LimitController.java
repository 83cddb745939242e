package dev.agentquota.internal.autolimit;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The control law: multiplicative increase and decrease on the standing queue delay, with a slow start as in TCP. It is
 * given the time, and is not thread-safe.
 *
 * <p>Above the target, the limit is cut to a fraction of what is running. Below half the target it grows, if it is in use.
 * Each change is judged only by calls that were sent after it. A {@link BaselineProbe} stops the cuts if they do not help.
 */
final class LimitController {
    static final long INTERVAL_MICROS = TimeUnit.SECONDS.toMicros(1);

    /** Calls that are sent together delay each other briefly. A standing queue delays nearly all of them, as in CoDel. */
    private static final double STANDING_QUEUE_QUANTILE = 0.25;

    private static final double FULL_LOAD_FRACTION = 0.9;
    private static final double CUT_FACTOR = 0.9;
    private static final double OVERLOAD_CUT_FACTOR = 0.7;

    // The largest steps. The last one overshoots the capacity, and all of its calls queue in the server.
    private static final int SMALL_LIMIT_CALL_COUNT = 64;
    private static final double SMALL_LIMIT_GROWTH = 0.5;
    private static final double LARGE_LIMIT_GROWTH = 0.2;

    private static final double STEADY_GROWTH = 0.04;

    /** After this many increases in a row, the capacity has probably changed, and each further step is larger. */
    private static final int STEADY_INCREASE_COUNT = 8;

    private static final int SIGNIFICANT_SAMPLE_COUNT = 16;

    /** Bounds the samples of one interval. */
    private static final int MAX_SAMPLE_COUNT = 4096;

    private static final long BASELINE_RECHECK_MICROS = TimeUnit.MINUTES.toMicros(2);
    private static final long MAX_BASELINE_RECHECK_MICROS = TimeUnit.MINUTES.toMicros(30);

    /**
     * What nodes share of the controller.
     *
     * @param baselineMicros the delay that is known not to be queueing
     */
    record State(double limit, long baselineMicros, boolean isSlowStart) {}

    private final Set<DelaySample> unmeasuredCalls = new LinkedHashSet<>();
    private final List<DelaySample> measuredCalls = new ArrayList<>();
    private final Deque<DelaySample> recentCalls = new ArrayDeque<>();
    private State state;
    private @Nullable BaselineProbe probe;
    private long lastCutAt;
    private long lastChangeAt;
    private long lastUpdateAt;
    private long lastProbeAt;
    private long recheckMicros = BASELINE_RECHECK_MICROS;
    private int increaseCount;
    private double peakLoad;
    private double peakDemand;
    private long queueDelayMicros;

    LimitController(double initialLimit, long now) {
        state = new State(initialLimit, 0, true);
        lastCutAt = lastChangeAt = lastUpdateAt = lastProbeAt = now;
    }

    State getState() {
        return state;
    }

    /** Returns the latest delay above the baseline, or 0 if it is stale and no call is running. */
    long getQueueDelayMicros(long now) {
        return unmeasuredCalls.isEmpty() && now - lastUpdateAt > 10 * INTERVAL_MICROS ? 0 : queueDelayMicros;
    }

    /** Records the load that a call would cause if it were admitted. */
    void recordDemand(double load) {
        peakDemand = Math.max(peakDemand, load);
    }

    void onCallSent(DelaySample call) {
        peakLoad = Math.max(peakLoad, call.load);
        unmeasuredCalls.add(call);
        recentCalls.addLast(call);
        if (recentCalls.size() > BaselineProbe.MAX_COHORT_SIZE) {
            recentCalls.removeFirst();
        }
        if (probe != null) {
            probe.onCallSent(call);
        }
    }

    /** Records the delay of a call, unless it has one or is closed. */
    void onCallMeasured(DelaySample call, long delayMicros) {
        if (unmeasuredCalls.remove(call)) {
            call.delayMicros = delayMicros;
            if (measuredCalls.size() < MAX_SAMPLE_COUNT) {
                measuredCalls.add(call);
            }
        }
    }

    void onCallClosed(DelaySample call) {
        unmeasuredCalls.remove(call);
        call.isQueued = false;
        call.isClosed = true;
    }

    void onOverload(DelaySample call, double minLimit, long now) {
        if (call.sentAt >= lastCutAt) {
            double load = Math.min(state.limit, Math.max(call.load, peakLoad));
            setLimit(Math.max(minLimit, OVERLOAD_CUT_FACTOR * load), now);
            probe = null;
            // Calls that were sent at this very time belong to the same overload.
            lastCutAt = now + 1;
        }
    }

    /** Adopts another node's decision. */
    void adoptState(State shared, double load, long now) {
        if (shared.limit < state.limit && probe == null) {
            probe = new BaselineProbe(state.limit, Math.min(state.limit, Math.max(load, peakLoad)), recentCalls);
        } else if (shared.limit > state.limit) {
            probe = null;
        }
        setLimit(shared.limit, now);
        state = shared;
        lastUpdateAt = now;
    }

    boolean isUpdateDue(long now) {
        return now - lastUpdateAt >= INTERVAL_MICROS;
    }

    /**
     * Takes one decision.
     *
     * @param load the sum of running calls' costs now
     * @param minLimit the cost of a typical call
     */
    void update(long targetMicros, double load, double minLimit, long now) {
        lastUpdateAt = now;
        peakLoad = Math.max(peakLoad, load);
        List<DelaySample> samples = selectSamples(call -> call.sentAt >= lastCutAt, targetMicros, now);
        long delay = DelaySample.computeQuantile(samples, STANDING_QUEUE_QUANTILE, now);
        if (delay - state.baselineMicros <= targetMicros) {
            // Calls from before the last increase can justify a cut, but not another increase.
            samples = selectSamples(this::isSentUnderCurrentLimit, targetMicros, now);
            delay = DelaySample.computeQuantile(samples, STANDING_QUEUE_QUANTILE, now);
        }
        if (probe != null
                && state.limit <= Math.max(minLimit, probe.probeLimit)
                && isProbeBlocking(probe, delay, targetMicros, now)) {
            return;
        }
        if (delay == DelaySample.UNKNOWN) {
            return;
        }
        queueDelayMicros = Math.max(0, delay - state.baselineMicros);
        boolean isInUse = peakDemand > state.limit;
        // No limit can shorten the delay of a call that runs alone. A probe must still finish, to learn the baseline.
        boolean isRunningAlone = probe == null && samples.stream().allMatch(DelaySample::isRunningAlone);
        if (queueDelayMicros > targetMicros && !isRunningAlone) {
            if (!isSignificant(samples, targetMicros)) {
                return;
            }
            cutLimit(CUT_FACTOR, minLimit, now);
        } else if (measuredCalls.isEmpty()) {
            return;
        } else if (isInUse && state.baselineMicros > targetMicros && now - lastProbeAt > recheckMicros) {
            // A baseline that is too high would hide a queue permanently.
            state = new State(state.limit, 0, state.isSlowStart);
            recheckMicros = Math.min(MAX_BASELINE_RECHECK_MICROS, 2 * recheckMicros);
            probe = null;
            cutLimit(0, minLimit, now);
        } else if (isInUse && (isRunningAlone || queueDelayMicros < targetMicros / 2)) {
            increaseLimit(minLimit, now);
        } else {
            increaseCount = 0;
        }
        measuredCalls.clear();
        peakLoad = load;
        peakDemand = 0;
    }

    /** A few calls are noisy, so they justify a cut only if they are far above the target. A baseline adds its own noise. */
    private boolean isSignificant(List<DelaySample> samples, long targetMicros) {
        return samples.size() * queueDelayMicros
                >= SIGNIFICANT_SAMPLE_COUNT * Math.max(targetMicros, state.baselineMicros / 2);
    }

    /** Discards the measured calls that fail {@code filter}, and returns the others with the overdue queued ones. */
    private List<DelaySample> selectSamples(Predicate<DelaySample> filter, long targetMicros, long now) {
        measuredCalls.removeIf(filter.negate());
        // A call that has been queued for less than the target says nothing yet.
        return Stream.concat(
                        measuredCalls.stream(),
                        unmeasuredCalls.stream()
                                .filter(filter)
                                .filter(call -> call.getDelayMicros(now) - state.baselineMicros > targetMicros))
                .toList();
    }

    /** The first calls after an increase still met the previous load, so they say nothing about the new limit. */
    private boolean isSentUnderCurrentLimit(DelaySample call) {
        return call.sentAt >= lastChangeAt
                && (call.load >= FULL_LOAD_FRACTION * state.limit || call.sentAt >= lastChangeAt + INTERVAL_MICROS);
    }

    /** Applies the result of a probe whose limit has been reached, and returns whether that ends this update. */
    private boolean isProbeBlocking(BaselineProbe current, long delay, long targetMicros, long now) {
        return switch (current.evaluate(now)) {
            case PENDING -> delay - state.baselineMicros > targetMicros || measuredCalls.isEmpty();
            case QUEUEING -> {
                probe = new BaselineProbe(current.originalLimit, Math.min(state.limit, peakLoad), recentCalls);
                yield false;
            }
            case BASELINE -> {
                probe = null;
                lastProbeAt = now;
                setLimit(current.originalLimit, now);
                state = new State(state.limit, current.computeBaselineMicros(now), state.isSlowStart);
                queueDelayMicros = 0;
                measuredCalls.clear();
                yield true;
            }
        };
    }

    private void cutLimit(double factor, double minLimit, long now) {
        double load = Math.min(state.limit, peakLoad);
        if (probe == null) {
            probe = new BaselineProbe(state.limit, load, recentCalls);
        }
        setLimit(Math.max(minLimit, Math.max(probe.probeLimit, factor * load)), now);
        lastCutAt = now;
    }

    private void increaseLimit(double meanCost, long now) {
        double maxGrowth = state.limit < SMALL_LIMIT_CALL_COUNT * meanCost ? SMALL_LIMIT_GROWTH : LARGE_LIMIT_GROWTH;
        double growth = state.isSlowStart
                ? maxGrowth
                : Math.min(
                        maxGrowth, STEADY_GROWTH * Math.pow(1.5, Math.max(0, increaseCount - STEADY_INCREASE_COUNT)));
        probe = null;
        increaseCount++;
        setLimit(state.limit * (1 + growth), now);
    }

    private void setLimit(double limit, long now) {
        boolean isCut = limit < state.limit;
        state = new State(limit, state.baselineMicros, state.isSlowStart && !isCut);
        lastChangeAt = now;
        if (isCut) {
            lastCutAt = now;
            increaseCount = 0;
        }
    }
}
