package dev.agentquota.bench;

import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/** Measures the time from one client releasing a slot to a waiting client acquiring it. */
final class HandoffLatency {
    private HandoffLatency() {}

    /**
     * Each of the two {@code acquirers} acquires the slot and returns its release action. The first half of the rounds
     * is warm-up.
     */
    static double measureP99Millis(List<Callable<Runnable>> acquirers, int roundCount, long holdMillis)
            throws Exception {
        ExecutorService waiterExecutor = Executors.newSingleThreadExecutor();
        double[] latenciesMillis = new double[roundCount];
        for (int round = 0; round < latenciesMillis.length; round++) {
            Runnable release = acquirers.get(0).call();
            Future<Long> acquiredNanos = waiterExecutor.submit(() -> {
                Runnable releaseSecond = acquirers.get(1).call();
                long timestampNanos = System.nanoTime();
                releaseSecond.run();
                return timestampNanos;
            });
            Thread.sleep(holdMillis);
            long releasedNanos = System.nanoTime();
            release.run();
            latenciesMillis[round] = (acquiredNanos.get() - releasedNanos) / 1e6;
        }
        waiterExecutor.shutdown();
        return Arrays.stream(latenciesMillis, roundCount / 2, roundCount)
                .sorted()
                .toArray()[roundCount / 2 * 99 / 100 - 1];
    }
}
