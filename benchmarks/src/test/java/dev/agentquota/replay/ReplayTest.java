package dev.agentquota.replay;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.LocalDateTime;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ReplayTest {
    private static final long TOKENS_PER_MINUTE = 300_000;

    /** Generates random arrivals over ten minutes. */
    private static List<CallTrace.Row> generateRows(int seed, int rowCount, int meanInputTokens) {
        SplittableRandom random = new SplittableRandom(seed);
        return random.longs(rowCount, 0, 600_000)
                .sorted()
                .mapToObj(millis -> new CallTrace.Row(
                        LocalDateTime.of(2024, 1, 1, 0, 0).plus(millis, ChronoUnit.MILLIS),
                        random.nextInt(2 * meanInputTokens),
                        random.nextInt(400)))
                .toList();
    }

    @Test
    void criticalCallsWaitLessThanWithSharedBucket() {
        List<TraceCall> calls =
                CallTrace.createMixedPriorityCalls(generateRows(1, 1500, 1000), generateRows(2, 1500, 2000));
        ProviderSimulation agentQuota = CallLimiterStrategy.AGENT_QUOTA.simulate(calls, TOKENS_PER_MINUTE);
        ProviderSimulation peer = CallLimiterStrategy.SHARED_BUCKET_REFUNDS.simulate(calls, TOKENS_PER_MINUTE);
        assertThat(agentQuota.throttledCount).isZero();
        assertThat(agentQuota.getP99WaitSeconds("alert")).isLessThan(1);
        assertThat(peer.getP99WaitSeconds("alert")).isGreaterThan(20);
        assertThat(agentQuota.tokensServed).isGreaterThan(peer.tokensServed * 99 / 100);
        assertThat(CallLimiterStrategy.NO_LIMITER.simulate(calls, TOKENS_PER_MINUTE).throttledCount)
                .isPositive();
    }

    @Test
    void learnedLimitApproachesConfiguredLimitThroughput() {
        List<TraceCall> calls =
                CallTrace.createMixedPriorityCalls(generateRows(1, 1500, 1000), generateRows(2, 1500, 2000));
        ProviderSimulation learned = CallLimiterStrategy.LEARNED_LIMITS.simulate(calls, TOKENS_PER_MINUTE);

        assertThat(learned.tokensServed)
                .isGreaterThan(
                        CallLimiterStrategy.AGENT_QUOTA.simulate(calls, TOKENS_PER_MINUTE).tokensServed * 98 / 100);
        assertThat(learned.throttledCount)
                .isLessThan(CallLimiterStrategy.NO_LIMITER.simulate(calls, TOKENS_PER_MINUTE).throttledCount / 100);
        assertThat(learned.getP99WaitSeconds("alert")).isLessThan(2);
    }

    @Test
    void reservedInputApproximatesUncachedInput() {
        InputReservationReplay replay = new InputReservationReplay(IntStream.range(1, 100)
                .mapToObj(turnIndex -> new InputReservationReplay.ConversationTurn(
                        "a", "1", 2000 * turnIndex, 2000 * (turnIndex - 1), 100, 10))
                .toList());

        assertThat(replay.reservedTokens).isBetween(replay.countedTokens / 2, replay.countedTokens * 2);
    }

    @Test
    void finalAnswerEndsEveryLongRunWithinItsLimit() {
        List<List<InputReservationReplay.ConversationTurn>> runs = IntStream.rangeClosed(1, 40)
                .mapToObj(turnCount -> IntStream.rangeClosed(1, turnCount)
                        .mapToObj(turnIndex -> new InputReservationReplay.ConversationTurn(
                                "session-" + turnCount, "1", 500 * turnIndex, 500 * (turnIndex - 1), 100, 10))
                        .toList())
                .toList();

        for (FinalAnswerReplay.Provider provider : FinalAnswerReplay.Provider.values()) {
            FinalAnswerReplay replay = new FinalAnswerReplay(runs, provider, true);
            assertThat(replay.answeredCount).isEqualTo(7);
            assertThat(replay.overspentCount).isZero();
            assertThat(new FinalAnswerReplay(runs, provider, false).lostCount).isEqualTo(7);
        }
    }

    @Test
    void twoKeysDoubleThroughputWithout429() {
        List<TraceCall> calls =
                CallTrace.createMixedPriorityCalls(generateRows(1, 1500, 1000), generateRows(2, 1500, 2000));

        List<ProviderSimulation> providers = CallLimiterStrategy.simulateTwoKeys(calls, TOKENS_PER_MINUTE / 3);

        assertThat(providers).allMatch(provider -> provider.throttledCount == 0);
        assertThat(providers.get(0).tokensServed + providers.get(1).tokensServed)
                .isGreaterThan(CallLimiterStrategy.AGENT_QUOTA.simulate(calls, TOKENS_PER_MINUTE / 3).tokensServed
                        * 195
                        / 100);
    }

    @Test
    void runawayAgentCausesNoRefusalsForOtherAgents() {
        List<TraceCall> calls = CallTrace.createRunawayCalls(generateRows(3, 1500, 1000), generateRows(4, 1000, 2000));
        assertThat(CallLimiterStrategy.AGENT_QUOTA
                        .simulate(calls, TOKENS_PER_MINUTE)
                        .getWaitSeconds("chat"))
                .hasSize(1500);
        assertThat(CallLimiterStrategy.SHARED_BUCKET_REFUNDS
                        .simulate(calls, TOKENS_PER_MINUTE)
                        .getWaitSeconds("chat"))
                .hasSizeLessThan(1400);
    }

    @Test
    void readsColumnsByNameAndReportsInvalidRow(@TempDir Path directory) throws IOException {
        Path file = Files.writeString(
                directory.resolve("t.csv"),
                "GeneratedTokens,Timestamp,ContextTokens\r\n7,2024-05-10 00:00:00.5+00:00,42\r\n\r\n");
        assertThat(CallTrace.readRows(file))
                .containsExactly(new CallTrace.Row(LocalDateTime.parse("2024-05-10T00:00:00.5"), 42, 7));
        Files.writeString(file, "TIMESTAMP,ContextTokens,GeneratedTokens\nnoon,1,2");
        assertThatThrownBy(() -> CallTrace.readRows(file)).hasMessageContaining("'noon,1,2'");
    }
}
