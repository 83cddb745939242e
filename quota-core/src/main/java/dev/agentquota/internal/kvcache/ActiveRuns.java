package dev.agentquota.internal.kvcache;

import dev.agentquota.Priority;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.Map;
import java.util.SequencedSet;
import org.jspecify.annotations.Nullable;

/** The runs whose prompts are taken to be in the cache, with their sums. Every operation is O(1). Not thread-safe. */
final class ActiveRuns {

    static final class ActiveRun {
        private final String runKey;
        private final String quotaKey;
        private int level;

        /** The input of its running calls, or of its latest one between calls. */
        private long tokens;

        private int runningCallCount;
        private long expiresAt;
        private boolean isReservation = true;
        private boolean isEnded;
        private boolean isRemoved;

        private ActiveRun(String runKey, String quotaKey, int level) {
            this.runKey = runKey;
            this.quotaKey = quotaKey;
            this.level = level;
        }

        /** Returns whether no call of the run has been admitted yet. */
        boolean isReservation() {
            return isReservation;
        }

        boolean isRemoved() {
            return isRemoved;
        }
    }

    private final Map<String, ActiveRun> runsByKey = new HashMap<>();
    private final Map<String, Integer> runCountByQuotaKey = new HashMap<>();
    private final int[] runCountByLevel = new int[Priority.values().length];

    // Each has one timeout, so the order of insertion is that of expiry.
    private final SequencedSet<ActiveRun> reservations = new LinkedHashSet<>();
    private final SequencedSet<ActiveRun> runsBetweenCalls = new LinkedHashSet<>();

    private long totalTokens;

    int size() {
        return runsByKey.size();
    }

    long getTotalTokens() {
        return totalTokens;
    }

    @Nullable
    ActiveRun find(String runKey) {
        return runsByKey.get(runKey);
    }

    boolean hasRunOfKey(String quotaKey) {
        return runCountByQuotaKey.containsKey(quotaKey);
    }

    /** Returns the lowest priority level of any run, or one past the last level if there is none. */
    int getMostUrgentLevel() {
        int level = 0;
        while (level < runCountByLevel.length && runCountByLevel[level] == 0) {
            level++;
        }
        return level;
    }

    ActiveRun add(String runKey, String quotaKey, int level, long tokens) {
        ActiveRun run = new ActiveRun(runKey, quotaKey, level);
        runsByKey.put(runKey, run);
        runCountByQuotaKey.merge(quotaKey, 1, Integer::sum);
        runCountByLevel[level]++;
        setTokens(run, tokens);
        return run;
    }

    void renewReservation(ActiveRun run, long expiresAt) {
        run.expiresAt = expiresAt;
        reservations.addLast(run);
    }

    void startCall(ActiveRun run, int level, long tokens) {
        reservations.remove(run);
        runsBetweenCalls.remove(run);
        run.isReservation = false;
        runCountByLevel[run.level]--;
        run.level = level;
        runCountByLevel[level]++;
        setTokens(run, run.runningCallCount++ == 0 ? tokens : run.tokens + tokens);
    }

    void finishCall(ActiveRun run, long countedTokens, long actualTokens, long expiresAt) {
        if (--run.runningCallCount > 0) {
            setTokens(run, run.tokens - countedTokens);
        } else if (run.isEnded) {
            remove(run);
        } else {
            setTokens(run, actualTokens);
            run.expiresAt = expiresAt;
            runsBetweenCalls.addLast(run);
        }
    }

    /** Removes a run as soon as none of its calls is running. */
    void endRun(String runKey) {
        ActiveRun run = runsByKey.get(runKey);
        if (run != null && run.runningCallCount == 0) {
            remove(run);
        } else if (run != null) {
            run.isEnded = true;
        }
    }

    /** Removes a run if none of its calls has been admitted. */
    void cancelReservation(String runKey) {
        ActiveRun run = runsByKey.get(runKey);
        if (run != null && run.isReservation) {
            remove(run);
        }
    }

    void removeExpired(long now) {
        while (!reservations.isEmpty() && reservations.getFirst().expiresAt <= now) {
            remove(reservations.getFirst());
        }
        while (!runsBetweenCalls.isEmpty() && runsBetweenCalls.getFirst().expiresAt <= now) {

            remove(runsBetweenCalls.getFirst());
        }
    }

    private void remove(ActiveRun run) {
        runsByKey.remove(run.runKey);
        reservations.remove(run);
        runsBetweenCalls.remove(run);
        runCountByQuotaKey.computeIfPresent(run.quotaKey, (_, count) -> count == 1 ? null : count - 1);
        runCountByLevel[run.level]--;
        run.isRemoved = true;
        setTokens(run, 0);
    }

    private void setTokens(ActiveRun run, long tokens) {
        totalTokens += tokens - run.tokens;
        run.tokens = tokens;
    }
}
