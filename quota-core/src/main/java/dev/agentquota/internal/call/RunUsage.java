package dev.agentquota.internal.call;

import java.util.concurrent.atomic.AtomicInteger;

/**
 * Tracks whether the application uses runs, in which case an unwrapped task of a pool may belong to one. Callers are
 * independent of any {@code Quotas}, so the evidence is static. An instance sees the runs entered since its creation.
 */
public final class RunUsage {
    private static final AtomicInteger INSTANCE_COUNT = new AtomicInteger();
    private static final AtomicInteger RUNNING_TOOL_COUNT = new AtomicInteger();

    /** The value of {@link #INSTANCE_COUNT} when an explicit run was last entered. */
    private static volatile int instanceCountAtLastRun;

    private static volatile boolean hasRunLimit;

    private final int instanceNumber = INSTANCE_COUNT.incrementAndGet();

    public static void recordRunLimit() {
        hasRunLimit = true;
    }

    /** Whether any {@code per-run} limit was configured in this JVM. Until then, no task needs to be classified. */
    public static boolean hasRunLimit() {
        return hasRunLimit;
    }

    static void recordExplicitRun() {
        int instanceCount = INSTANCE_COUNT.get();
        if (instanceCountAtLastRun < instanceCount) {
            instanceCountAtLastRun = instanceCount;
        }
    }

    public static void recordToolStart() {
        RUNNING_TOOL_COUNT.incrementAndGet();
    }

    public static void recordToolEnd() {
        RUNNING_TOOL_COUNT.decrementAndGet();
    }

    /** Stays true after the run's scope closes, because a task may start later than that. */
    public boolean hasExplicitRun() {
        return instanceCountAtLastRun >= instanceNumber;
    }

    public static boolean isToolRunning() {
        return RUNNING_TOOL_COUNT.get() > 0;
    }
}
