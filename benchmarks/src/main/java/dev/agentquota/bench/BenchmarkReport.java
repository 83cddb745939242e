package dev.agentquota.bench;

import java.util.Comparator;
import java.util.List;
import java.util.function.Supplier;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.springframework.boot.logging.LogLevel;
import org.springframework.boot.logging.LoggingSystem;

/** Runs the benchmarks whose row name matches a pattern, and prints the results as a Markdown table. */
public final class BenchmarkReport {
    /**
     * The formatted results of Agent Quota and a baseline. A {@code ratio} above 1 means that Agent Quota is better.
     */
    record Result(String agentQuota, String peer, double ratio) {
        static Result withoutBaseline(String agentQuota) {
            return new Result(agentQuota, "", Double.NaN);
        }
    }

    private final Pattern rowFilter;

    private BenchmarkReport(Pattern rowFilter) {
        this.rowFilter = rowFilter;
    }

    public static void main(String[] args) {
        LoggingSystem.get(BenchmarkReport.class.getClassLoader()).setLogLevel(null, LogLevel.ERROR);
        System.out.printf(
                "JDK %s, %d processors, %s%n%n",
                Runtime.version(), Runtime.getRuntime().availableProcessors(), System.getProperty("os.arch"));
        System.out.println("| Case | Agent Quota | Beside | Times better |\n|---|--:|--:|--:|");
        BenchmarkReport report =
                new BenchmarkReport(Pattern.compile(args.length == 0 ? "" : args[0], Pattern.CASE_INSENSITIVE));
        report.addAnnotationRows();
        report.addJavaApiRows();
        FeatureGrowthBenchmark.addRows(report);
        report.addAdapterRows();
        VirtualThreadBenchmark.addRows(report);
        ModelClientBenchmark.addRows(report);
        ToolBenchmark.addRows(report);
        ScaleBenchmark.addRows(report);
        FileStoreBenchmark.addRows(report);
        RedisBenchmark.addRows(report);
        ClusterBenchmark.addRows(report);
        PostgresBenchmark.addRows(report);
    }

    private void addAnnotationRows() {
        addComparisonRow("Annotated, one rate", "AnnotationBenchmark.rate", 1, "Resilience4j");
        addComparisonRow(
                "Annotated, rate and concurrency", "AnnotationBenchmark.rateAndConcurrency", 1, "Resilience4j");
        addComparisonRow("Annotated, SpEL key", "AnnotationBenchmark.keyed", 1, "Resilience4j");
        addComparisonRow("Annotated, refused", "AnnotationBenchmark.refused", 1, "Resilience4j");
        addComparisonRow("Annotated, concurrency only, 2 threads", "AnnotationBenchmark.concurrency", 2, "Spring");
        addComparisonRow("Annotated, concurrency only, 1 thread", "AnnotationBenchmark.concurrency", 1, "Spring");
        addComparisonRow("Annotated, Mono", "AnnotationBenchmark.mono", 1, "Resilience4j");
        addComparisonRow("Annotated, CompletableFuture", "AnnotationBenchmark.future", 1, "Resilience4j");
        addComparisonRow(
                "Annotated, all three, nested key and tier", "AnnotationBenchmark.allAnnotations", 1, "Resilience4j");
        addComparisonRow(
                "Annotated, one rate, scraped and watched",
                "AnnotationBenchmark.rate",
                1,
                "Resilience4j",
                "scraped=true");
        addRow(
                "Annotated, key, requests, tokens, a slot and settle",
                () -> compareTimings(
                        JmhRunner.measure("AnnotationBenchmark.settledAgentQuota", 1),
                        "Resilience4j, with no cost,",
                        JmhRunner.measure("AnnotationBenchmark.allAnnotationsResilience4j", 1)));
    }

    private void addJavaApiRows() {
        addComparisonRow(
                "Java API, one bucket, 1 thread", "SingleBucketBenchmark.acquire", 1, "Failsafe Bucket4j Resilience4j");
        addComparisonRow("Java API, one bucket, 2 threads", "SingleBucketBenchmark.acquire", 2, "Bucket4j");
        for (String algorithm : List.of("sliding-window", "fixed-window")) {
            addComparisonRow(
                    "Java API, " + algorithm, "SingleBucketBenchmark.acquire", 1, "Bucket4j", "algorithm=" + algorithm);
        }
        addComparisonRow(
                "Java API, leaky-bucket, mostly refused",
                "SingleBucketBenchmark.acquire",
                1,
                "Bucket4j",
                "algorithm=leaky-bucket");
        addComparisonRow("Java API, reserve and settle", "SingleBucketBenchmark.settle", 1, "Bucket4j");
        addComparisonRow("Java API, 100,000 keys at random", "ManyKeysBenchmark.keys", 1, "Bucket4j");
        addRow(
                "Java API, 100,000 keys from a KeySettingsSource",
                () -> compareTimings(
                        JmhRunner.measure("KeySettingsBenchmark.acquireRandomKey", 1, "usesSource=true"),
                        "a tier",
                        JmhRunner.measure("KeySettingsBenchmark.acquireRandomKey", 1)));
        addComparisonRow("Java API, 5,000 quotas at random", "ManyKeysBenchmark.quotas", 1, "Bucket4j");
        addComparisonRow("Java API, three quotas on a call", "ManyKeysBenchmark.threeQuotas", 1, "Bucket4j");
        for (String keyCount : List.of("10", "0")) {
            addRow(
                    "Enqueue and grant, 100,000 waiters, " + (keyCount.equals("0") ? "a key each" : keyCount + " keys"),
                    () -> compareTimings(
                            JmhRunner.measure(
                                    "WaitQueueBenchmark.enqueueAndGrant",
                                    1,
                                    "waiterCount=100000",
                                    "keyCount=" + keyCount),
                            "100 waiters",
                            JmhRunner.measure(
                                    "WaitQueueBenchmark.enqueueAndGrant",
                                    1,
                                    "waiterCount=100",
                                    "keyCount=" + keyCount)));
        }
    }

    private void addAdapterRows() {
        addRow(
                "HTTP request under a path rule",
                () -> compareTimings(
                        JmhRunner.measure("AdapterBenchmark.sendRequest", 1, "limited=true"),
                        "no rule",
                        JmhRunner.measure("AdapterBenchmark.sendRequest", 1)));
        addRow(
                "ChatClient call with the advisor, 4 kB prompt",
                () -> compareTimings(
                        JmhRunner.measure("AdapterBenchmark.callChatClient", 1, "limited=true"),
                        "no advisor",
                        JmhRunner.measure("AdapterBenchmark.callChatClient", 1)));
    }

    /**
     * Compares Agent Quota with the fastest of the space-separated {@code peers}. Each name is a suffix of {@code
     * benchmark}.
     */
    private void addComparisonRow(String name, String benchmark, int threadCount, String peers, String... parameters) {
        addRow(name, () -> {
            JmhRunner.Timing agentQuota = JmhRunner.measure(benchmark + "AgentQuota", threadCount, parameters);
            return Stream.of(peers.split(" ", -1))
                    .map(peer -> compareTimings(
                            agentQuota, peer, JmhRunner.measure(benchmark + peer, threadCount, parameters)))
                    .min(Comparator.comparingDouble(Result::ratio))
                    .orElseThrow();
        });
    }

    static Result compareTimings(JmhRunner.Timing agentQuota, String peer, JmhRunner.Timing peerTiming) {
        return new Result(
                "%,.0f ns, %,.0f B".formatted(agentQuota.nanos(), agentQuota.bytes()),
                "%s %,.0f ns".formatted(peer, peerTiming.nanos()),
                peerTiming.nanos() / agentQuota.nanos());
    }

    void addRow(String name, Supplier<Result> measurement) {
        if (rowFilter.matcher(name).find()) {
            Result result = measurement.get();
            System.out.printf(
                    "| %s | %s | %s | %s |%n",
                    name,
                    result.agentQuota,
                    result.peer,
                    Double.isNaN(result.ratio) ? "" : "%.2f".formatted(result.ratio));
        }
    }
}
