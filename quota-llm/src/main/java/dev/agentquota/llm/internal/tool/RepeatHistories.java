package dev.agentquota.llm.internal.tool;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.agentquota.Caller;
import dev.agentquota.spi.RunHandle;
import java.time.Duration;
import org.jspecify.annotations.Nullable;

/** Finds the {@link RepeatHistory} of a run. A named run keeps its history between requests to this node. */
final class RepeatHistories {
    private static final int MAX_NAMED_RUNS = 4096;

    private final Cache<String, RepeatHistory> historiesByRunKey = Caffeine.newBuilder()
            .maximumSize(MAX_NAMED_RUNS)
            .expireAfterAccess(Duration.ofDays(1))
            .executor(Runnable::run)
            .build();

    /** Returns null if {@code caller} is in no run. */
    @Nullable
    RepeatHistory findHistory(Caller caller) {
        RunHandle run = RunHandle.of(caller);
        return run == null ? null : run.getOrCreateState(RepeatHistory.class, () -> loadHistory(run));
    }

    private RepeatHistory loadHistory(RunHandle run) {
        String runKey = run.getContinuationKey();
        return runKey == null ? new RepeatHistory() : historiesByRunKey.get(runKey, _ -> new RepeatHistory());
    }
}
