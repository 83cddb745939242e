package dev.agentquota.replay;

import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.SplittableRandom;
import java.util.function.Predicate;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class RunReplayTest {

    /** Half of the runs have one call; the others have several calls with growing prompts. */
    private static RunScenario createScenario() {
        SplittableRandom random = new SplittableRandom(1);
        RunTrace trace = new RunTrace(IntStream.range(0, 500)
                .mapToObj(runIndex -> IntStream.range(0, runIndex % 2 == 0 ? 1 : random.nextInt(2, 30))
                        .mapToObj(callIndex -> new RunTrace.Step(
                                random.nextLong(5_000_000), 50_000 + 4000L * callIndex, random.nextLong(15_000_000)))
                        .toList())
                .toList());
        return new RunScenario(trace, 15_000_000, Duration.ofSeconds(30), 8, 1, Duration.ofHours(1));
    }

    @Test
    void overloadWastesFewTokensAndKeepsTenantsFair() {
        RunSimulation agentQuota = createScenario().simulateLoad(RunLimiterStrategy.AGENT_QUOTA, 3);

        assertThat(agentQuota.getWastedFraction()).isLessThan(0.02);
        assertThat(agentQuota.getFairnessRatio()).isGreaterThan(0.9);
        assertThat(agentQuota.getUsefulTokens())
                .isGreaterThan(createScenario()
                                .simulateLoad(RunLimiterStrategy.SHARED_BUCKET, 3)
                                .getUsefulTokens()
                        * 3
                        / 2);
        assertThat(createScenario()
                        .simulateLoad(RunLimiterStrategy.AGENT_QUOTA_WITHOUT_RUNS, 3)
                        .getWastedFraction())
                .isGreaterThan(0.2);
    }

    @Test
    void floodingTenantDoesNotAbortOtherTenantsRuns() {
        Predicate<RunSimulation.RunResult> isOtherTenant =
                result -> !result.run().tenant().equals(RunScenario.FLOODING_TENANT);

        assertThat(createScenario()
                        .simulateFlood(RunLimiterStrategy.AGENT_QUOTA)
                        .getFinishedFraction(isOtherTenant))
                .isEqualTo(1);
        assertThat(createScenario()
                        .simulateFlood(RunLimiterStrategy.SHARED_BUCKET)
                        .getFinishedFraction(isOtherTenant))
                .isLessThan(0.9);
    }
}
