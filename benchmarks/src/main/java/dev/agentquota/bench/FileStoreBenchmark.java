package dev.agentquota.bench;

import static dev.agentquota.bench.LedgerWorkload.measureMillis;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.SpendBy;
import dev.agentquota.UsageQuery;
import dev.agentquota.store.file.FileStore;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.YearMonth;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.springframework.util.FileSystemUtils;

/** Measures the file store in a temporary directory. Each call is reserved, settled and recorded in the ledger. */
final class FileStoreBenchmark {
    private static final int MILLION = 1_000_000;
    private static final YearMonth MONTH = YearMonth.of(2024, 1);
    private static final int CALLER_COUNT = 64;

    private FileStoreBenchmark() {}

    static void addRows(BenchmarkReport report) {
        for (int callerCount : new int[] {1, CALLER_COUNT}) {
            report.addRow(
                    "File: a budget, reserved, settled and recorded, 1,000 keys, %d caller(s)".formatted(callerCount),
                    () -> {
                        double callsPerSecond =
                                withTempDirectory(directory -> measureThroughput(directory, callerCount));
                        return BenchmarkReport.Result.withoutBaseline("%,.0f/s".formatted(callsPerSecond));
                    });
        }
        report.addRow("File: 1,000,000 keys reopened", () -> withTempDirectory(FileStoreBenchmark::measureReopen));
        report.addRow(
                "File: a month's report, 100,000 keys that spent on 30 days",
                () -> withTempDirectory(FileStoreBenchmark::measureMonthReport));
        report.addRow(
                "File: one key's report and page of records, among 10,000 and 100,000 keys",
                FileStoreBenchmark::measureKeyReads);
        report.addRow(
                "File: export and import of 100,000 keys and 1,000,000 records",
                () -> withTempDirectory(FileStoreBenchmark::measureTransfer));
    }

    private static QuotasBuilder createBuilder(Path directory) {
        return Quotas.builder().store(FileStore.in(directory)).quota("q", q -> q.perKeyRate("10000 usd/month"));
    }

    private static Quotas openQuotas(Path directory) {
        return createBuilder(directory).build();
    }

    private static void executeCall(Quotas quotas, int keyIndex) {
        try (Permit permit = quotas.acquire(QuotaRequest.of("q")
                .key("tenant-" + keyIndex)
                .cost("usd", 0.005, 0.01)
                .model("model"))) {
            permit.settle("usd", 0.004);
        }
    }

    private static double measureThroughput(Path directory, int callerCount) {
        try (Quotas quotas = openQuotas(directory)) {
            runCalls(Duration.ofSeconds(8), quotas, callerCount);
            long startNanos = System.nanoTime();
            return runCalls(Duration.ofSeconds(5), quotas, callerCount) * 1e9 / (System.nanoTime() - startNanos);
        }
    }

    private static long runCalls(Duration duration, Quotas quotas, int callerCount) {
        long deadlineNanos = System.nanoTime() + duration.toNanos();
        LongAdder callCount = new LongAdder();
        runInParallel(callerCount, () -> {
            for (; System.nanoTime() < deadlineNanos; callCount.increment()) {
                executeCall(quotas, ThreadLocalRandom.current().nextInt(1000));
            }
        });
        return callCount.sum();
    }

    private static BenchmarkReport.Result measureReopen(Path directory) {
        long startNanos = System.nanoTime();
        try (Quotas quotas = openQuotas(directory)) {
            AtomicInteger nextKey = new AtomicInteger();
            runInParallel(CALLER_COUNT, () -> {
                for (int keyIndex = nextKey.getAndIncrement();
                        keyIndex < MILLION;
                        keyIndex = nextKey.getAndIncrement()) {
                    executeCall(quotas, keyIndex);
                }
            });
        }
        long populatedNanos = System.nanoTime();
        try (Quotas quotas = openQuotas(directory)) {
            double seconds = (System.nanoTime() - populatedNanos) / 1e9;
            if (quotas.balance("q", "tenant-" + (MILLION - 1), "usd").spent().signum() == 0) {
                throw new IllegalStateException("The last key's spend was not restored after reopening the store");
            }
            return BenchmarkReport.Result.withoutBaseline("%.1f s, %,d MB; their first calls ran at %,.0f/s"
                    .formatted(
                            seconds,
                            directory.resolve("quotas.mv").toFile().length() / MILLION,
                            MILLION * 1e9 / (populatedNanos - startNanos)));
        }
    }

    /** Opens a store in which each key has made one call on each day, from 1 January 2024. */
    private static Quotas openPopulated(Path directory, int keyCount, int dayCount) {
        ManualTimeSource time = new ManualTimeSource();
        Quotas quotas = createBuilder(directory).timeSource(time).build();
        for (int day = 0; day < dayCount; day++) {
            IntStream.range(0, keyCount).forEach(keyIndex -> executeCall(quotas, keyIndex));
            time.advance(Duration.ofDays(1));
        }
        return quotas;
    }

    private static BenchmarkReport.Result measureMonthReport(Path directory) {
        try (Quotas quotas = openPopulated(directory, 100_000, 30)) {
            return BenchmarkReport.Result.withoutBaseline("%,.0f ms"
                    .formatted(measureMillis(
                            3, () -> quotas.spendReport("q", MONTH.atDay(1), MONTH.atEndOfMonth(), SpendBy.KEY))));
        }
    }

    private static BenchmarkReport.Result measureKeyReads() {
        return BenchmarkReport.Result.withoutBaseline(IntStream.of(10_000, 100_000)
                .mapToObj(keyCount -> withTempDirectory(directory -> {
                    try (Quotas quotas = openPopulated(directory, keyCount, 3)) {
                        return "%.2f ms".formatted(measureMillis(2000, () -> {
                            quotas.spendReport("q", "tenant-7", MONTH.atDay(1), MONTH.atEndOfMonth(), SpendBy.DAY);
                            quotas.listUsage("q", UsageQuery.all().key("tenant-7"));
                        }));
                    }
                }))
                .collect(Collectors.joining("; ")));
    }

    private static BenchmarkReport.Result measureTransfer(Path directory) {
        Path exportFile = directory.resolve("export.jsonl");
        try (Quotas source = openPopulated(directory.resolve("source"), 100_000, 10);
                Quotas target = createBuilder(directory.resolve("target"))
                        .timeSource(new ManualTimeSource())
                        .build();
                OutputStream output = Files.newOutputStream(exportFile);
                InputStream input = Files.newInputStream(exportFile)) {
            return BenchmarkReport.Result.withoutBaseline("%.1f s; %.1f s"
                    .formatted(
                            measureMillis(1, () -> source.exportState(output)) / 1000,
                            measureMillis(1, () -> target.importState(input)) / 1000));
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private static void runInParallel(int threadCount, Runnable task) {
        IntStream.range(0, threadCount)
                .mapToObj(_ -> CompletableFuture.runAsync(task, runnable -> new Thread(runnable).start()))
                .toList()
                .forEach(CompletableFuture::join);
    }

    private static <T> T withTempDirectory(Function<Path, T> measurement) {
        try {
            Path directory = Files.createTempDirectory("agent-quota");
            try {
                return measurement.apply(directory);
            } finally {
                FileSystemUtils.deleteRecursively(directory);
            }
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
