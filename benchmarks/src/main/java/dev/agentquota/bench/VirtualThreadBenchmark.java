package dev.agentquota.bench;

import dev.agentquota.Caller;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.OperationsPerInvocation;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.State;

/** Measures what the inheritance of a caller adds to starting and joining a virtual thread. */
@State(Scope.Thread)
public class VirtualThreadBenchmark {
    private static final int THREAD_COUNT = 256;
    private static final Caller CALLER = Caller.tenant("acme").withRun();

    /** Whether each thread reads its caller, which makes it check once that it is not a pool's worker. */
    @Param("false")
    public boolean readsCaller;

    private final Thread[] threads = new Thread[THREAD_COUNT];

    static void addRows(BenchmarkReport report) {
        addRow(report, "Starting a virtual thread in a caller's scope", "startInScope", false);
        addRow(report, "Starting a virtual thread in a caller's scope, and reading the caller", "startInScope", true);
        addRow(report, "Starting a virtual thread outside a scope", "startAfterScope", false);
    }

    private static void addRow(BenchmarkReport report, String name, String method, boolean readsCaller) {
        report.addRow(
                name,
                () -> BenchmarkReport.compareTimings(
                        JmhRunner.measure("VirtualThreadBenchmark." + method, 1, "readsCaller=" + readsCaller),
                        "no Agent Quota",
                        JmhRunner.measure("VirtualThreadBenchmark.startThreads", 1)));
    }

    @Benchmark
    @OperationsPerInvocation(THREAD_COUNT)
    public void startThreads() throws InterruptedException {
        Runnable task = readsCaller ? Caller::current : () -> {};
        for (int i = 0; i < THREAD_COUNT; i++) {
            threads[i] = Thread.startVirtualThread(task);
        }
        for (Thread thread : threads) {
            thread.join();
        }
    }

    @Benchmark
    @OperationsPerInvocation(THREAD_COUNT)
    public void startInScope() throws InterruptedException {
        try (var _ = CALLER.enter()) {
            startThreads();
        }
    }

    @Benchmark
    @OperationsPerInvocation(THREAD_COUNT)
    public void startAfterScope() throws InterruptedException {
        CALLER.enter().close();
        startThreads();
    }
}
