package dev.agentquota.replay;

import dev.agentquota.Caller;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.replay.RunTrace.RunStart;
import dev.agentquota.replay.RunTrace.Step;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.LongSummaryStatistics;
import java.util.function.Predicate;
import java.util.stream.Collectors;

/**
 * Simulates runs against a limiter. A refused call aborts its run, and the tokens that the run had used count as
 * wasted.
 */
final class RunSimulation {

    /** The progress of one run: its admitted calls and their total wait time. */
    record RunResult(RunStart run, int callCount, long waitedMicros) {
        boolean isFinished() {
            return callCount == run.steps().size();
        }

        long getTotalTokens() {
            return run.steps().stream().limit(callCount).mapToLong(Step::tokens).sum();
        }
    }

    private final ManualTimeSource timeSource = new ManualTimeSource();
    private final List<RunResult> results = new ArrayList<>();
    private final RunLimiterStrategy.Limiter limiter;

    RunSimulation(RunLimiterStrategy strategy, RunScenario scenario, List<RunStart> starts) {
        limiter = strategy.createLimiter(timeSource, scenario);
        for (RunStart start : starts) {
            timeSource.schedule(
                    timeSource.nowMicros() + start.offsetMicros(),
                    () -> executeNextCall(Caller.tenant(start.tenant()).withRun(), new RunResult(start, 0, 0)));
        }
        while (results.size() < starts.size()) {
            timeSource.advance(Duration.ofHours(1));
        }
    }

    private void executeNextCall(Caller caller, RunResult progress) {
        List<Step> steps = progress.run.steps();
        Step step = steps.get(progress.callCount);
        long requestedAt = timeSource.nowMicros();
        limiter.acquire(
                caller,
                step.tokens(),
                () -> {
                    RunResult next = new RunResult(
                            progress.run,
                            progress.callCount + 1,
                            progress.waitedMicros + timeSource.nowMicros() - requestedAt);
                    if (next.isFinished()) {
                        results.add(next);
                    } else {
                        timeSource.schedule(
                                timeSource.nowMicros()
                                        + step.durationMicros()
                                        + steps.get(next.callCount).gapMicros(),
                                () -> executeNextCall(caller, next));
                    }
                },
                () -> results.add(progress));
    }

    long sumTokens(Predicate<RunResult> condition) {
        return results.stream()
                .filter(condition)
                .mapToLong(RunResult::getTotalTokens)
                .sum();
    }

    long getUsefulTokens() {
        return sumTokens(RunResult::isFinished);
    }

    double getWastedFraction() {
        return 1 - getUsefulTokens() / (double) Math.max(1, sumTokens(result -> true));
    }

    /** Returns the fraction of the runs in {@code population} that satisfy {@code condition}. */
    double getFraction(Predicate<RunResult> population, Predicate<RunResult> condition) {
        return results.stream()
                .filter(population)
                .mapToInt(result -> condition.test(result) ? 1 : 0)
                .average()
                .orElse(Double.NaN);
    }

    double getFinishedFraction(Predicate<RunResult> population) {
        return getFraction(population, RunResult::isFinished);
    }

    double getAbortedFraction() {
        return getFraction(result -> true, result -> !result.isFinished() && result.callCount > 0);
    }

    /** Returns the mean wait per call of the finished runs in {@code population}. */
    double getMeanWaitSeconds(Predicate<RunResult> population) {
        List<RunResult> finished = results.stream()
                .filter(RunResult::isFinished)
                .filter(population)
                .toList();
        return finished.stream().mapToLong(RunResult::waitedMicros).sum()
                / 1e6
                / finished.stream().mapToInt(RunResult::callCount).sum();
    }

    /** Returns the ratio of the lowest to the highest token count of any tenant. */
    double getFairnessRatio() {
        LongSummaryStatistics tokens = results.stream()
                .collect(Collectors.groupingBy(
                        result -> result.run.tenant(), Collectors.summingLong(RunResult::getTotalTokens)))
                .values()
                .stream()
                .mapToLong(Long::longValue)
                .summaryStatistics();
        return tokens.getMin() / (double) tokens.getMax();
    }
}
