package dev.agentquota.bench;

import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.BooleanSupplier;
import java.util.function.LongSupplier;
import java.util.stream.Stream;

/** The throughput of synchronous callers on one limiter, and the store round trips that it needed. */
record Throughput(String limiterName, double decisionsPerSecond, double roundTripsPerSecond) {
    /** Counts the calls that return the expected result during three seconds, after an eight-second warm-up. */
    static Throughput measure(String limiterName, int callerCount, BooleanSupplier call, LongSupplier roundTripCounter)
            throws InterruptedException {
        LongAdder successCount = new LongAdder();
        AtomicBoolean stopped = new AtomicBoolean();
        List<Thread> threads = Stream.generate(() -> new Thread(() -> {
                    while (!stopped.get()) {
                        successCount.add(call.getAsBoolean() ? 1 : 0);
                    }
                }))
                .limit(callerCount)
                .toList();
        threads.forEach(Thread::start);
        Thread.sleep(8000);
        long roundTripCount = roundTripCounter.getAsLong();
        long startNanos = System.nanoTime();
        long initialCount = successCount.sum();
        Thread.sleep(3000);
        long decisionCount = successCount.sum() - initialCount;
        double seconds = (System.nanoTime() - startNanos) / 1e9;
        roundTripCount = roundTripCounter.getAsLong() - roundTripCount;
        stopped.set(true);
        for (Thread thread : threads) {
            thread.join();
        }
        return new Throughput(limiterName, decisionCount / seconds, roundTripCount / seconds);
    }

    Throughput selectFaster(Throughput other) {
        return other.decisionsPerSecond > decisionsPerSecond ? other : this;
    }

    BenchmarkReport.Result compareWith(Throughput peer, String roundTripLabel) {
        return new BenchmarkReport.Result(
                "%,.0f/s, in %,.0f %s/s".formatted(decisionsPerSecond, roundTripsPerSecond, roundTripLabel),
                "%s %,.0f/s".formatted(peer.limiterName, peer.decisionsPerSecond),
                decisionsPerSecond / peer.decisionsPerSecond);
    }
}
