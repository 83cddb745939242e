package dev.agentquota.simulator;

import java.util.ArrayList;
import java.util.List;
import java.util.stream.DoubleStream;

/** What a {@link ServerSimulation} observed. Times are seconds from its start. */
public final class SimulationResult {

    record FinishedJob(double atSeconds, long tokens) {}

    /** A critical call. One that has no first token counts until it was refused or the simulation ended. */
    static final class CriticalCall {
        final double startSeconds;
        double firstTokenSeconds;

        CriticalCall(double startSeconds, double endSeconds) {
            this.startSeconds = startSeconds;
            this.firstTokenSeconds = endSeconds;
        }
    }

    final List<FinishedJob> finishedJobs = new ArrayList<>();
    final List<CriticalCall> criticalCalls = new ArrayList<>();
    final List<Double> serverQueueSeconds = new ArrayList<>();
    long inputTokens;
    long cachedTokens;

    /** Returns the input and output tokens of the jobs that finished in a time range. */
    public long getUsefulTokens(double fromSeconds, double toSeconds) {
        return finishedJobs.stream()
                .filter(job -> job.atSeconds >= fromSeconds && job.atSeconds < toSeconds)
                .mapToLong(FinishedJob::tokens)
                .sum();
    }

    public long getUsefulTokens() {
        return getUsefulTokens(0, Double.MAX_VALUE);
    }

    public int getFinishedJobCount() {
        return finishedJobs.size();
    }

    /** Returns the p99 time to first token of the critical calls that arrived in a time range, or 0 if there is none. */
    public double getCriticalP99Seconds(double fromSeconds, double toSeconds) {
        return computeP99(criticalCalls.stream()
                .filter(call -> call.startSeconds >= fromSeconds && call.startSeconds < toSeconds)
                .mapToDouble(call -> call.firstTokenSeconds - call.startSeconds));
    }

    /** Returns the p99 of the time that completed requests spent in the server's own queue. */
    public double getServerQueueP99Seconds() {
        return computeP99(serverQueueSeconds.stream().mapToDouble(seconds -> seconds));
    }

    private static double computeP99(DoubleStream values) {
        double[] sorted = values.sorted().toArray();
        return sorted.length == 0 ? 0 : sorted[(int) Math.ceil(0.99 * sorted.length) - 1];
    }

    public double getCriticalP99Seconds() {
        return getCriticalP99Seconds(0, Double.MAX_VALUE);
    }

    /** Returns the fraction of input tokens that were found in the prefix cache. */
    public double getCacheHitRatio() {
        return (double) cachedTokens / (double) Math.max(1, inputTokens);
    }
}
