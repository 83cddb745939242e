package dev.agentquota.replay;

import dev.agentquota.bench.BenchmarkRedisServer;
import java.io.IOException;
import java.time.Duration;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Random;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Replays calls through several nodes on a real Redis. The nodes run in real time, so the trace, the limit, the aging
 * interval and the maximum wait are scaled by {@code speed}. Latency is not scaled, so its effect is {@code speed}
 * times larger.
 *
 * @param speed trace seconds per real second
 */
record ClusterReplay(List<Integer> nodeCounts, List<Integer> latenciesMillis, int speed) {
    private static final Duration AGING = Duration.ofSeconds(10);

    /** How the load balancer distributes calls. */
    enum Distribution {
        /** Each call goes to a random node. */
        EVENLY,
        /** The busiest agent's calls go to random nodes; all other calls go to the first node. */
        LOPSIDEDLY
    }

    /** Returns one simulation per combination of node count, latency and distribution, by row label. */
    Map<String, Supplier<ProviderSimulation>> createSimulations(List<TraceCall> calls, long tokensPerMinute) {
        Map<String, Supplier<ProviderSimulation>> simulations = new LinkedHashMap<>();
        for (int nodeCount : nodeCounts) {
            for (int latencyMillis : latenciesMillis) {
                for (Distribution distribution :
                        nodeCount == 1 ? List.of(Distribution.EVENLY) : List.of(Distribution.values())) {
                    simulations.put(
                            "Redis, %d ms, %d nodes, spread %s"
                                    .formatted(
                                            latencyMillis,
                                            nodeCount,
                                            distribution.name().toLowerCase(Locale.ROOT))
                                    .replace(" 1 nodes, spread evenly", " 1 node"),
                            () -> runSimulation(
                                    calls, tokensPerMinute, nodeCount, Duration.ofMillis(latencyMillis), distribution));
                }
            }
        }
        return simulations;
    }

    private ProviderSimulation runSimulation(
            List<TraceCall> calls, long tokensPerMinute, int nodeCount, Duration latency, Distribution distribution) {
        String busiestAgent = Collections.max(
                        calls.stream()
                                .collect(Collectors.groupingBy(TraceCall::agent, Collectors.counting()))
                                .entrySet(),
                        Map.Entry.comparingByValue())
                .getKey();
        ProviderSimulation simulation = new ProviderSimulation(tokensPerMinute);
        try (BenchmarkRedisServer redis = new BenchmarkRedisServer(latency)) {
            List<Consumer<TraceCall>> nodes = Stream.generate(() -> redis.startNode(
                            "llm",
                            q -> q.totalRate(speed * tokensPerMinute + " tokens/min burst " + tokensPerMinute)
                                    .set("aging", AGING.toMillis() / speed + "ms")))
                    .limit(nodeCount)
                    .map(node ->
                            CallLimiterStrategy.createDispatcher(node, simulation, TraceCall.MAX_WAIT.dividedBy(speed)))
                    .toList();
            Random random = new Random(1);
            simulation.replayInRealTime(
                    speed,
                    calls,
                    call -> nodes.get(
                                    distribution == Distribution.EVENLY
                                                    || call.agent().equals(busiestAgent)
                                            ? random.nextInt(nodeCount)
                                            : 0)
                            .accept(call));
            return simulation;
        } catch (IOException e) {
            throw new IllegalArgumentException(
                    "A replay with --nodes requires redis-server on the PATH: " + e.getMessage(), e);
        }
    }
}
