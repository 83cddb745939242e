package dev.agentquota.bench;

import static java.util.Objects.requireNonNull;

import com.github.benmanes.caffeine.cache.Cache;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.annotation.ConcurrencyQuota;
import io.github.bucket4j.Bandwidth;
import io.github.bucket4j.Bucket;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;
import java.lang.ref.Reference;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import javax.tools.ToolProvider;
import org.springframework.boot.WebApplicationType;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.util.FileSystemUtils;
import reactor.core.Disposable;
import reactor.core.publisher.Mono;

/**
 * Measures memory use and startup time at scale. Each measurement runs in a forked JVM with a 512 MB heap and prints
 * its results to stdout.
 */
public final class ScaleBenchmark {
    private static final int MILLION = 1_000_000;
    private static final QuotaRequest REQUEST = QuotaRequest.of("q");

    public static class NeverCompletingService {
        @ConcurrencyQuota(quota = "q")
        public Mono<Integer> call() {
            return Mono.never();
        }
    }

    private ScaleBenchmark() {}

    static void addRows(BenchmarkReport report) {
        report.addRow("Heap per key, 1,000,000 keys, without the key's text", () -> {
            double agentQuota = runInForkedJvm("heapAgentQuota")[0];
            double peer = runInForkedJvm("heapBucket4j")[0];
            return new BenchmarkReport.Result(
                    "%.0f B".formatted(agentQuota), "Bucket4j in Caffeine %.0f B".formatted(peer), peer / agentQuota);
        });
        report.addRow("Scale: 10,000,000 keys through a 512 MB heap", () -> {
            double[] results = runInForkedJvm("churn");
            return BenchmarkReport.Result.withoutBaseline("%.0f ns a key, %.0f MB left, %.0f exhausted keys evicted"
                    .formatted(results[0], results[1], results[2]));
        });
        report.addRow("Scale: 100,000 reactive waiters", () -> {
            double[] results = runInForkedJvm("reactiveWaiters");
            return BenchmarkReport.Result.withoutBaseline(
                    "%,.0f B each, threads added: %.0f".formatted(results[0], results[1]));
        });
        report.addRow("Scale: start-up with 1,000 annotated methods", () -> {
            double[] agentQuota = runInForkedJvm(
                    "startup", "@dev.agentquota.annotation.RateLimited(value = \"10/s\", key = \"#key\")");
            double[] peer = runInForkedJvm(
                    "startup", "@io.github.resilience4j.ratelimiter.annotation.RateLimiter(name = \"#key\")");
            return new BenchmarkReport.Result(
                    "%,.0f ms; the endpoint lists them in %.0f ms".formatted(agentQuota[0], agentQuota[1]),
                    "Resilience4j %,.0f ms".formatted(peer[0]),
                    peer[0] / agentQuota[0]);
        });
    }

    private static double[] runInForkedJvm(String... args) {
        List<String> command = new ArrayList<>(List.of(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-Xmx512m",
                "-cp",
                System.getProperty("java.class.path"),
                ScaleBenchmark.class.getName()));
        command.addAll(List.of(args));
        try {
            Process process = new ProcessBuilder(command)
                    .redirectError(ProcessBuilder.Redirect.INHERIT)
                    .start();
            return Stream.of(new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8)
                            .strip()
                            .split(" ", -1))
                    .mapToDouble(Double::parseDouble)
                    .toArray();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    public static void main(String[] args) throws Exception {
        System.out.println(
                switch (args[0]) {
                    case "heapAgentQuota" -> {
                        Quotas quotas = Quotas.builder()
                                .quota("q", q -> q.perKeyRate("10/h"))
                                .build();
                        yield measureHeapPerKey(
                                key -> quotas.tryAcquire(REQUEST.key(key)).admitted());
                    }
                    case "heapBucket4j" -> {
                        Cache<String, Bucket> buckets = ManyKeysBenchmark.newBucketCache();
                        Bandwidth sharedBandwidth = Bandwidth.builder()
                                .capacity(10)
                                .refillGreedy(10, Duration.ofHours(1))
                                .build();
                        yield measureHeapPerKey(key -> requireNonNull(buckets.get(
                                        key,
                                        _ -> Bucket.builder()
                                                .addLimit(sharedBandwidth)
                                                .build()))
                                .tryConsume(1));
                    }
                    case "churn" -> measureKeyChurn();
                    case "reactiveWaiters" -> measureReactiveWaiters();
                    default -> measureStartup(args[1]);
                });
        System.exit(0);
    }

    private static long measureUsedHeap() {
        ManagementFactory.getMemoryMXBean().gc();
        return ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed();
    }

    private static String measureHeapPerKey(Predicate<String> limiter) {
        List<String> keys =
                IntStream.range(0, MILLION).mapToObj(i -> "tenant-" + i).toList();
        long initialHeapBytes = measureUsedHeap();
        try {
            long admittedCount = keys.stream().filter(limiter).count();
            return Long.toString((measureUsedHeap() - initialHeapBytes) / admittedCount);
        } finally {
            Reference.reachabilityFence(limiter);
            Reference.reachabilityFence(keys);
        }
    }

    /**
     * Exhausts an hourly limit for 1,000 keys, then makes one call each for 10 million keys whose limit refills in a
     * second.
     */
    private static String measureKeyChurn() {
        Quotas quotas = Quotas.builder()
                .quota("q", q -> q.perKeyRate("1/s").set("tiers.slow.rate", "1/h"))
                .build();
        List<QuotaRequest> exhaustedRequests = IntStream.range(0, 1000)
                .mapToObj(i -> REQUEST.key("drained-" + i).tier("slow"))
                .toList();
        exhaustedRequests.forEach(request -> quotas.acquire(request).close());
        long startNanos = System.nanoTime();
        for (int i = 0; i < 10 * MILLION; i++) {
            quotas.tryAcquire(REQUEST.key("tenant-" + i)).close();
        }
        long nanosPerKey = (System.nanoTime() - startNanos) / (10 * MILLION);
        return nanosPerKey + " " + measureUsedHeap() / MILLION + " "
                + exhaustedRequests.stream()
                        .filter(request -> quotas.tryAcquire(request).admitted())
                        .count();
    }

    private static String measureReactiveWaiters() {
        NeverCompletingService service = BenchmarkApplication.builder(NeverCompletingService.class)
                .properties(
                        "agent-quota.quotas.q.total.concurrency=1",
                        "agent-quota.quotas.q.max-queue=100000",
                        "agent-quota.quotas.q.max-wait=1h")
                .run()
                .getBean(NeverCompletingService.class);
        int initialThreadCount = ManagementFactory.getThreadMXBean().getThreadCount();
        long initialHeapBytes = measureUsedHeap();
        List<Disposable> waiters =
                Stream.generate(() -> service.call().subscribe()).limit(100_001).toList();
        long bytes = measureUsedHeap() - initialHeapBytes;
        long waitingCount =
                waiters.stream().filter(waiter -> !waiter.isDisposed()).count();
        int addedThreadCount = ManagementFactory.getThreadMXBean().getThreadCount() - initialThreadCount;
        // Otherwise shutdown refuses each waiter, and Reactor prints those errors into the results.
        waiters.forEach(Disposable::dispose);
        return bytes / waitingCount + " " + addedThreadCount;
    }

    /** Compiles 50 beans of 20 methods with {@code annotation}, and starts an application with them. */
    private static String measureStartup(String annotation) throws Exception {
        Path directory = Files.createTempDirectory("agent-quota-bench");
        List<String> compilerArguments = new ArrayList<>(List.of("-parameters", "-proc:none", "-nowarn"));
        String methods = IntStream.range(0, 20)
                .mapToObj(methodIndex -> annotation + " public void call" + methodIndex + "(String key) {}")
                .collect(Collectors.joining("\n"));
        for (int i = 0; i < 50; i++) {
            compilerArguments.add(Files.writeString(
                            directory.resolve("Bean" + i + ".java"), "public class Bean" + i + " {" + methods + "}")
                    .toString());
        }
        requireNonNull(ToolProvider.getSystemJavaCompiler())
                .run(null, null, null, compilerArguments.toArray(String[]::new));
        ClassLoader loader = new URLClassLoader(new URL[] {directory.toUri().toURL()});
        Thread.currentThread().setContextClassLoader(loader);
        Class<?>[] beans = new Class<?>[50];
        for (int i = 0; i < beans.length; i++) {
            beans[i] = loader.loadClass("Bean" + i);
        }
        long startNanos = System.nanoTime();
        try (ConfigurableApplicationContext context = BenchmarkApplication.builder(beans)
                .web(WebApplicationType.SERVLET)
                .run()) {
            long startupNanos = System.nanoTime() - startNanos;
            long minRequestNanos = Long.MAX_VALUE;
            for (int i = 0; i < 20; i++) {
                startNanos = System.nanoTime();
                BenchmarkApplication.fetchBodyLength(BenchmarkApplication.getUrl(context, "/actuator/quotas"));
                minRequestNanos = Math.min(minRequestNanos, System.nanoTime() - startNanos);
            }
            return startupNanos / MILLION + " " + minRequestNanos / MILLION;
        } finally {
            FileSystemUtils.deleteRecursively(directory);
        }
    }
}
