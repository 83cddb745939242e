package dev.agentquota.internal.autolimit;

import dev.agentquota.limit.Limit;
import dev.agentquota.store.Costs;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;

/** Derives queue delays from the latencies of one quota's calls. Times are in microseconds. Not thread-safe. */
final class QueueDelayEstimator {

    /** Durations are the noisiest source, so they are ignored for this long after a better measurement. */
    private static final long BETTER_SOURCE_MICROS = TimeUnit.MINUTES.toMicros(1);

    private final ServiceTimeModel prefillModel = new ServiceTimeModel();
    private final ServiceTimeModel durationModel = new ServiceTimeModel();
    private long ignoreDurationsUntil;

    /** The moving fraction of calls that record their delay as soon as the server starts on them. */
    private double promptlyRecordedFraction;

    /** Returns whether a permit that has recorded no delay yet can be taken to be queued. */
    boolean arePermitsRecordingPromptly() {
        return promptlyRecordedFraction > 0.5;
    }

    void onDelayRecorded(long delayMicros, long ageMicros, long targetMicros, long now) {
        updatePromptFraction(ageMicros - delayMicros <= targetMicros / 2);
        onDelayReported(now);
    }

    void onDelayReported(long now) {
        ignoreDurationsUntil = now + BETTER_SOURCE_MICROS;
    }

    private void updatePromptFraction(boolean isPrompt) {
        promptlyRecordedFraction += ((isPrompt ? 1 : 0) - promptlyRecordedFraction) / 4;
    }

    /** Returns the time to a stream's first content, less its predicted prefill. */
    long estimateFromFirstContent(long latencyMicros, double inputTokens, long now) {
        onDelayReported(now);
        return prefillModel.recordLatency(latencyMicros, inputTokens, inputTokens * inputTokens);
    }

    /** Prefill has a linear part, and a quadratic one from attention. */
    long predictPrefillMicros(double inputTokens) {
        return prefillModel.predictMicros(inputTokens, inputTokens * inputTokens);
    }

    /** Returns the duration above that predicted from {@code costs}, or {@link DelaySample#UNKNOWN}. */
    long estimateFromDuration(long durationMicros, Costs costs, long now) {
        updatePromptFraction(false);
        List<Double> amounts = new ArrayList<>();
        if (costs.hasUnit(Limit.INPUT_TOKENS)) {
            amounts.add(costs.getAmount(Limit.INPUT_TOKENS));
            amounts.add(Math.max(0, costs.getAmount(costs.hasUnit("output-tokens") ? "output-tokens" : "tokens")));
        } else {
            costs.forEach((_, amount) -> amounts.add(amount));
            amounts.addAll(List.of(0.0, 0.0));
        }
        long delayMicros = durationModel.recordLatency(durationMicros, amounts.get(0), amounts.get(1));
        return now < ignoreDurationsUntil || !durationModel.isTrained() ? DelaySample.UNKNOWN : delayMicros;
    }
}
