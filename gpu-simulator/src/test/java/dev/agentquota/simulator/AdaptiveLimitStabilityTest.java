package dev.agentquota.simulator;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Quotas;
import dev.agentquota.simulator.ServerSimulation.Signal;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** Under twice the server's capacity, {@code auto} keeps the throughput and answers critical calls within seconds. */
class AdaptiveLimitStabilityTest {
    private static final Map<String, String> AUTO = Map.of("total.concurrency", "auto");
    private static final Map<String, String> NO_LIMIT = Map.of("max-wait", "30s");
    private static final double CHANGE_AT = 120;

    /** The assertions cover the time from {@code fromSeconds} to the end. */
    record Scenario(
            String name,
            Signal signal,
            List<Job> jobs,
            double fromSeconds,
            double endSeconds,
            double maxP99Seconds,
            Consumer<ServerSimulation> setup) {

        SimulationResult simulate(Map<String, String> settings) {
            ServerSimulation simulation = new ServerSimulation(StepCost.H100, signal);
            simulation.addNode(settings, builder -> builder);
            setup.accept(simulation);
            return simulation.run(jobs, endSeconds);
        }

        @Override
        public String toString() {
            return name;
        }
    }

    /** Log-normal lengths with means of about 1,100 input tokens times {@code inputFactor}, and 200 output tokens. */
    static List<Job> generateCalls(double fromSeconds, double toSeconds, double perSecond, int inputFactor) {
        return Job.generateCalls(
                Math.round(fromSeconds + perSecond),
                fromSeconds,
                toSeconds,
                perSecond,
                random -> Job.Step.of(
                        inputFactor * (int) Math.min(8000, 900 * Math.exp(0.6 * random.nextGaussian())), (int)
                                Math.min(1000, 160 * Math.exp(0.7 * random.nextGaussian()))));
    }

    private static List<Job> concat(List<Job> first, List<Job> second) {
        return Stream.concat(first.stream(), second.stream()).toList();
    }

    static Stream<Scenario> createScenarios() {
        List<Job> steady = generateCalls(0, 360, 45, 1);
        return Stream.of(
                new Scenario("cold start, streams", Signal.STREAM, steady, 0, 360, 3, _ -> {}),
                new Scenario("cold start, reported timings", Signal.TIMINGS, steady, 0, 360, 3, _ -> {}),
                new Scenario("cold start, durations", Signal.DURATION, steady, 30, 360, 15, _ -> {}),
                new Scenario(
                        "after an hour with a trickle of calls",
                        Signal.STREAM,
                        concat(generateCalls(0, 3600, 0.05, 1), generateCalls(3600, 3960, 45, 1)),
                        3600,
                        3960,
                        3,
                        _ -> {}),
                new Scenario(
                        "after an idle hour",
                        Signal.STREAM,
                        concat(generateCalls(0, 60, 45, 1), generateCalls(3660, 3900, 45, 1)),
                        3660,
                        3900,
                        8,
                        _ -> {}),
                new Scenario(
                        "prompts grow tenfold",
                        Signal.STREAM,
                        concat(generateCalls(0, CHANGE_AT, 45, 1), generateCalls(CHANGE_AT, 720, 5, 10)),
                        CHANGE_AT,
                        720,
                        8,
                        _ -> {}),
                new Scenario(
                        "the server halves its speed",
                        Signal.STREAM,
                        steady,
                        CHANGE_AT,
                        360,
                        2 * 3,
                        simulation -> simulation.scheduleAt(
                                CHANGE_AT, () -> simulation.getServer().setSlowdown(2))),
                new Scenario(
                        "the server restarts",
                        Signal.STREAM,
                        steady,
                        CHANGE_AT + 20,
                        360,
                        3,
                        simulation -> simulation.scheduleAt(CHANGE_AT, simulation.getServer()::restart)),
                new Scenario(
                        "unmetered traffic takes a third of the server",
                        Signal.STREAM,
                        steady,
                        CHANGE_AT + 30,
                        360,
                        3,
                        simulation -> simulation.addUnmeteredTraffic(generateCalls(CHANGE_AT, 360, 7, 1))));
    }

    private static void assertStable(Scenario scenario, SimulationResult result, long expectedTokens) {
        assertThat(result.getCriticalP99Seconds(scenario.fromSeconds, scenario.endSeconds))
                .as("critical p99 in seconds")
                .isLessThanOrEqualTo(scenario.maxP99Seconds);
        assertThat((double) result.getUsefulTokens(scenario.fromSeconds + 30, scenario.endSeconds)
                        / (double) expectedTokens)
                .as("fraction of the best fixed limit's tokens")
                .isGreaterThanOrEqualTo(scenario.signal == Signal.DURATION ? 0.85 : 0.95);
    }

    /** The best of the fixed limits that meet the scenario's latency, and at least the smallest one. */
    private static long findBestFixedTokens(Scenario scenario) {
        return IntStream.of(32, 128, 256)
                .mapToObj(limit -> Map.entry(limit, scenario.simulate(Map.of("total.concurrency", "" + limit))))
                .filter(entry -> entry.getKey() == 32
                        || entry.getValue().getCriticalP99Seconds(scenario.fromSeconds, scenario.endSeconds)
                                <= scenario.maxP99Seconds)
                .mapToLong(entry -> entry.getValue().getUsefulTokens(scenario.fromSeconds + 30, scenario.endSeconds))
                .max()
                .orElseThrow();
    }

    @ParameterizedTest
    @MethodSource("createScenarios")
    void autoIsStableAndNoLimitIsNot(Scenario scenario) {
        long expectedTokens = findBestFixedTokens(scenario);

        assertStable(scenario, scenario.simulate(AUTO), expectedTokens);
        SimulationResult control = scenario.simulate(NO_LIMIT);
        assertThatThrownBy(() -> assertStable(scenario, control, expectedTokens))
                .hasMessageContaining("critical p99");
    }

    @Test
    void threeNodesShareOneLimit() {
        Scenario scenario = createScenarios().findFirst().orElseThrow();
        SharedMemoryStore store = new SharedMemoryStore();
        ServerSimulation simulation = new ServerSimulation(StepCost.H100, Signal.STREAM);
        List<Quotas> nodes = Stream.generate(() -> simulation.addNode(AUTO, builder -> builder.store(store.connect())))
                .limit(3)
                .toList();
        simulation.setDurationListener(_ -> simulation.scheduleAt(0, store::wakeNodes));
        List<Double> limits = new ArrayList<>();
        simulation.scheduleAt(
                300,
                () -> nodes.forEach(node -> limits.add(
                        node.snapshot(ServerSimulation.QUOTA).total().getLast().amount())));

        SimulationResult result = simulation.run(scenario.jobs, scenario.endSeconds);

        // This store does not order waiters across nodes, so the server's queue is checked in place of critical calls.
        assertThat(result.getServerQueueP99Seconds()).isLessThan(2);
        assertThat(scenario.simulate(NO_LIMIT).getServerQueueP99Seconds()).isGreaterThan(60);
        assertThat((double) result.getUsefulTokens(30, scenario.endSeconds))
                .isGreaterThan(0.95 * (double) findBestFixedTokens(scenario));
        assertThat(limits).hasSize(3).containsOnly(limits.getFirst());
    }

    @Test
    void kvCacheDoublesUsefulTokensOfAgents() {
        List<Job> runs = Job.generateRuns(1, 1800, 0.4, random -> {
            int promptTokens = random.nextInt(15_000, 45_000);
            return IntStream.range(0, random.nextInt(4, 20))
                    .mapToObj(i -> new Job.Step(
                            promptTokens + 600 * i,
                            200,
                            i == 0 ? 0 : promptTokens + 600 * (i - 1),
                            random.nextDouble(6)))
                    .toList();
        });
        Scenario scenario = new Scenario("agents", Signal.STREAM, runs, 0, 1800, 0, _ -> {});

        SimulationResult limited = scenario.simulate(Map.of("total.concurrency", "auto", "kv-cache", "460k tokens"));
        SimulationResult control = scenario.simulate(NO_LIMIT);

        assertThat(limited.getUsefulTokens()).isGreaterThan(2 * control.getUsefulTokens());
        assertThat(limited.getCacheHitRatio()).isGreaterThan(0.7);
        assertThat(control.getCacheHitRatio()).isLessThan(0.3);
    }
}
