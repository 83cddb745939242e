package dev.agentquota.replay;

import dev.agentquota.limit.LimitGrammar;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Command-line entry point. Replays call traces in two scenarios through each {@link CallLimiterStrategy}, or a run trace through
 * each {@link RunLimiterStrategy}.
 */
public final class Replay {
    private Replay() {}

    public static void main(String[] args) {
        try {
            runCommand(new ArrayDeque<>(List.of(args)));
        } catch (IOException | IllegalArgumentException e) {
            System.err.println((e instanceof IOException ? "Cannot use the file " : "") + e.getMessage());
            System.err.println("""
                    Usage: scripts/replay CHAT.csv [BATCH.csv] [--limit TOKENS_A_MINUTE] [--plot FILE.svg]
                           scripts/replay CHAT.csv [BATCH.csv] --nodes 1,3,10 [--latency 0,1,5] [--speed 30]
                           scripts/replay RUNS.csv [--limit TOKENS_A_MINUTE] [--wait 30s] [--tenants 8] [--seed 1] [--plot FILE.svg]
                           scripts/replay --gpu TRACES_DIRECTORY [--seed 1] [--plot FILE.svg]
                           scripts/replay --gpu-sensitivity TRACES_DIRECTORY [--seed 1]
                           scripts/replay --final-answer RUNS.csv
                           scripts/replay --reserved RUNS.csv
                           scripts/replay --usage RESPONSES.jsonl [PRICES_VERSION]""");
            System.exit(2);
        }
    }

    private static void runCommand(Deque<String> args) throws IOException {
        List<Path> files = new ArrayList<>();
        Map<String, String> options = new HashMap<>();
        while (!args.isEmpty()) {
            String arg = args.remove();
            if (List.of(
                                    "--limit",
                                    "--plot",
                                    "--wait",
                                    "--tenants",
                                    "--seed",
                                    "--nodes",
                                    "--latency",
                                    "--speed",
                                    "--gpu",
                                    "--gpu-sensitivity")
                            .contains(arg)
                    && !args.isEmpty()) {
                options.put(arg, args.remove());
            } else if (arg.equals("--usage") && !args.isEmpty()) {
                RecordedUsageReplay.printComparison(Path.of(args.remove()));
                return;
            } else if (arg.equals("--final-answer") && !args.isEmpty()) {
                FinalAnswerReplay.printComparison(Path.of(args.remove()));
                return;
            } else if (arg.equals("--reserved") && !args.isEmpty()) {
                InputReservationReplay.printComparison(Path.of(args.remove()));
                return;
            } else if (Files.isDirectory(Path.of(arg))) {
                files.addAll(List.of(findTraceFile(Path.of(arg), "conv"), findTraceFile(Path.of(arg), "code")));
            } else {
                files.add(Path.of(arg));
            }
        }
        Path plotFile = Path.of(options.getOrDefault("--plot", System.getProperty("replay.plot", "replay.svg")));
        if (options.containsKey("--gpu-sensitivity")) {
            createGpuReplay(options, "--gpu-sensitivity").printSensitivity();
            return;
        }
        if (options.containsKey("--gpu")) {
            Files.writeString(plotFile, createGpuReplay(options, "--gpu").printReport());
            System.out.println("Plot: " + plotFile);
            return;
        }
        if (files.isEmpty() || files.size() > 2) {
            throw new IllegalArgumentException("Expected 1 or 2 trace files, but got " + files.size());
        }
        Files.writeString(
                plotFile,
                RunTrace.isRunTrace(files.get(0))
                        ? new RunScenario(
                                        RunTrace.read(files.get(0)),
                                        parseNumber(options, "--limit", "30M", 1),
                                        LimitGrammar.parseDuration(options.getOrDefault("--wait", "30s")),
                                        (int) parseNumber(options, "--tenants", "8", 2),
                                        parseNumber(options, "--seed", "1", 0),
                                        Duration.ofHours(3))
                                .printReport()
                        : replayCalls(files, parseNumber(options, "--limit", "900k", 1), parseClusterOptions(options)));
        System.out.println("Plot: " + plotFile);
    }

    private static GpuReplay createGpuReplay(Map<String, String> options, String name) throws IOException {
        Path directory = Path.of(options.getOrDefault(name, "."));
        return new GpuReplay(new GpuWorkloads(
                findTraceFile(directory, "conv"),
                findTraceFile(directory, "code"),
                findTraceFile(directory, "runs"),
                parseNumber(options, "--seed", "1", 0)));
    }

    private static ClusterReplay parseClusterOptions(Map<String, String> options) {
        return new ClusterReplay(
                parseNumberList(options, "--nodes", "", 1), parseNumberList(options, "--latency", "0", 0), (int)
                        parseNumber(options, "--speed", "30", 1));
    }

    private static List<Integer> parseNumberList(
            Map<String, String> options, String name, String defaultValue, long minimum) {
        return Stream.of(options.getOrDefault(name, defaultValue).split(",", -1))
                .filter(text -> !text.isBlank())
                .map(text -> (int) parseNumber(name, text, minimum))
                .toList();
    }

    private static long parseNumber(Map<String, String> options, String name, String defaultValue, long minimum) {
        return parseNumber(name, options.getOrDefault(name, defaultValue), minimum);
    }

    private static long parseNumber(String name, String text, long minimum) {
        long number = (long) LimitGrammar.parseAmount(text);
        if (number < minimum) {
            throw new IllegalArgumentException(name + " must be at least " + minimum);
        }
        return number;
    }

    /** Prints the result tables and returns the plot as SVG. */
    private static String replayCalls(List<Path> files, long limit, ClusterReplay clusterReplay) throws IOException {
        // A single trace is used for both chat and batch traffic.
        List<CallTrace.Row> chat = CallTrace.readRows(files.get(0));
        List<CallTrace.Row> batch = CallTrace.readRows(files.get(files.size() - 1));
        Map<CallLimiterStrategy, ProviderSimulation> mixedPriority = replayScenario(
                "crunch",
                CallTrace.createMixedPriorityCalls(chat, batch),
                limit,
                clusterReplay,
                List.of("alert", "chat", "batch"));
        Map<CallLimiterStrategy, ProviderSimulation> runaway = replayScenario(
                "runaway", CallTrace.createRunawayCalls(chat, batch), limit, clusterReplay, List.of("chat", "runaway"));
        replayOnTwoKeys(CallTrace.createRunawayCalls(chat, batch), limit);
        return WaitTimePlot.render(List.of(
                new WaitTimePlot.Panel("Crunch: alert (CRITICAL)", "alert", mixedPriority),
                new WaitTimePlot.Panel("Crunch: chat (NORMAL)", "chat", mixedPriority),
                new WaitTimePlot.Panel("Crunch: batch (LOW)", "batch", mixedPriority),
                new WaitTimePlot.Panel("Beside a runaway: chat", "chat", runaway)));
    }

    private static void replayOnTwoKeys(List<TraceCall> calls, long limit) {
        System.out.println("runaway, with a second key as an alternative\n");
        System.out.println("| Each key's limit | One key | Two keys | Ratio | 429s |\n|--:|--:|--:|--:|--:|");
        for (long limitPerKey : List.of(Math.max(1, limit / 6), Math.max(1, limit / 3), limit)) {
            long oneKeyTokens = CallLimiterStrategy.AGENT_QUOTA.simulate(calls, limitPerKey).tokensServed;
            List<ProviderSimulation> providers = CallLimiterStrategy.simulateTwoKeys(calls, limitPerKey);
            long twoKeyTokens = providers.stream()
                    .mapToLong(provider -> provider.tokensServed)
                    .sum();
            System.out.printf(
                    "| %,d | %.1fM | %.1fM | %.2f× | %,d |%n",
                    limitPerKey,
                    oneKeyTokens / 1e6,
                    twoKeyTokens / 1e6,
                    (double) twoKeyTokens / oneKeyTokens,
                    providers.stream()
                            .mapToInt(provider -> provider.throttledCount)
                            .sum());
        }
        System.out.println();
    }

    private static Path findTraceFile(Path directory, String nameFragment) throws IOException {
        try (Stream<Path> files = Files.list(directory)) {
            return files.filter(file -> file.getFileName().toString().matches(".*" + nameFragment + ".*\\.csv"))
                    .sorted()
                    .findFirst()
                    .orElseThrow(() -> new IllegalArgumentException(directory + " has no *" + nameFragment + "*.csv"));
        }
    }

    private static Map<CallLimiterStrategy, ProviderSimulation> replayScenario(
            String name, List<TraceCall> calls, long limit, ClusterReplay clusterReplay, List<String> groups) {
        System.out.printf("%s: %,d calls, %,d tokens a minute%n%n", name, calls.size(), limit);
        System.out.printf(
                "| %-44s | Tokens |   429s |%s%n",
                "Set-up",
                groups.stream()
                        .map(group -> " %-24s |".formatted(group + " served, p99 wait"))
                        .collect(Collectors.joining()));
        System.out.println("|" + "-".repeat(46) + "|-------:|-------:|" + ("-".repeat(26) + "|").repeat(groups.size()));
        Map<CallLimiterStrategy, ProviderSimulation> simulations = new EnumMap<>(CallLimiterStrategy.class);
        for (CallLimiterStrategy strategy : CallLimiterStrategy.values()) {
            ProviderSimulation simulation = strategy.simulate(calls, limit);
            simulations.put(strategy, simulation);
            printRow(strategy.label, simulation, groups);
        }
        clusterReplay
                .createSimulations(calls, limit)
                .forEach((label, simulation) -> printRow(label, simulation.get(), groups));
        System.out.println();
        return simulations;
    }

    private static void printRow(String label, ProviderSimulation simulation, List<String> groups) {
        System.out.printf("| %-44s | %5.1fM | %,6d |", label, simulation.tokensServed / 1e6, simulation.throttledCount);
        for (String group : groups) {
            // Rounded down, so that 100% means every call.
            double servedPercent =
                    Math.floor(1000.0 * simulation.getWaitSeconds(group).length / simulation.getCallCount(group)) / 10;
            System.out.printf(
                    " %-24s |", "%.1f%%, %.2f s".formatted(servedPercent, simulation.getP99WaitSeconds(group)));
        }
        System.out.println();
    }
}
