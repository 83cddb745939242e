package dev.agentquota.simulator;

import dev.agentquota.Priority;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.function.Function;

/**
 * A single call or an agent's run.
 *
 * @param startSeconds when it arrives, from the start of the simulation
 */
public record Job(double startSeconds, String tenant, Priority priority, List<Step> steps, boolean isRun) {
    private static final int TENANT_COUNT = 4;
    private static final int CALLS_PER_CRITICAL_CALL = 20;

    /**
     * One request.
     *
     * @param sharedPrefixTokens the prefix that it shares with the run's previous request
     * @param gapSeconds the pause before it
     */
    public record Step(int inputTokens, int outputTokens, int sharedPrefixTokens, double gapSeconds) {
        public static Step of(int inputTokens, int outputTokens) {
            return new Step(inputTokens, outputTokens, 0, 0);
        }
    }

    /** Returns Poisson arrivals of single calls, of which one in 20 is critical. */
    public static List<Job> generateCalls(
            long seed,
            double fromSeconds,
            double toSeconds,
            double perSecond,
            Function<SplittableRandom, Step> sampler) {
        return generateJobs(seed, fromSeconds, toSeconds, perSecond, sampler.andThen(List::of), false);
    }

    /** Returns Poisson arrivals of runs of normal priority. */
    public static List<Job> generateRuns(
            long seed, double toSeconds, double perSecond, Function<SplittableRandom, List<Step>> sampler) {
        return generateJobs(seed, 0, toSeconds, perSecond, sampler, true);
    }

    private static List<Job> generateJobs(
            long seed,
            double fromSeconds,
            double toSeconds,
            double perSecond,
            Function<SplittableRandom, List<Step>> sampler,
            boolean isRun) {
        SplittableRandom random = new SplittableRandom(seed);
        List<Job> jobs = new ArrayList<>();
        for (double at = fromSeconds + random.nextExponential() / perSecond;
                at < toSeconds;
                at += random.nextExponential() / perSecond) {
            boolean isCritical = !isRun && random.nextInt(CALLS_PER_CRITICAL_CALL) == 0;
            jobs.add(new Job(
                    at,
                    "tenant-" + random.nextInt(TENANT_COUNT),
                    isCritical ? Priority.CRITICAL : Priority.NORMAL,
                    sampler.apply(random),
                    isRun));
        }
        return jobs;
    }

    long countTokens() {
        return steps.stream()
                .mapToLong(step -> step.inputTokens + step.outputTokens)
                .sum();
    }
}
