package dev.agentquota.internal.keys;

import dev.agentquota.KeySettingsSource;
import dev.agentquota.TimeSource;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.jspecify.annotations.Nullable;

/** Invokes key settings sources. Each lookup has its own virtual thread, so a hung one delays no other key. */
final class KeyLookupExecutor {
    private static final int TIMEOUT_SECONDS = 10;

    /** Bounds memory if a source hangs and ignores interrupts. */
    private static final int MAX_THREAD_COUNT = 100_000;

    private final Map<String, KeySettingsSource> sources;
    private final TimeSource timeSource;
    private final @Nullable ClassLoader applicationLoader =
            Thread.currentThread().getContextClassLoader();
    private final ThreadFactory threadFactory = Thread.ofVirtual()
            .name("agent-quota-key-settings")
            .inheritInheritableThreadLocals(false)
            .factory();
    private final Set<Thread> runningThreads = ConcurrentHashMap.newKeySet();
    private volatile boolean closed;

    KeyLookupExecutor(Map<String, KeySettingsSource> sources, TimeSource timeSource) {
        this.sources = Map.copyOf(sources);
        this.timeSource = timeSource;
    }

    /** Invokes a source. After {@value #TIMEOUT_SECONDS} s, the result fails and the source's thread is interrupted. */
    CompletableFuture<Map<String, String>> startLookup(String source, String key) {
        if (closed || runningThreads.size() >= MAX_THREAD_COUNT) {
            return CompletableFuture.failedFuture(new RejectedExecutionException(
                    closed ? "The quotas are closed" : MAX_THREAD_COUNT + " lookups are already running"));
        }
        CompletableFuture<Map<String, String>> result = new CompletableFuture<>();
        Thread thread = threadFactory.newThread(() -> runLookup(source, key, result));
        thread.setContextClassLoader(applicationLoader);
        runningThreads.add(thread);
        Runnable cancelTimeout =
                timeSource.schedule(timeSource.nowMicros() + TimeUnit.SECONDS.toMicros(TIMEOUT_SECONDS), () -> {
                    if (result.completeExceptionally(
                            new TimeoutException("settingsOf did not return within " + TIMEOUT_SECONDS + " s"))) {
                        thread.interrupt();
                    }
                });
        thread.start();
        return result.whenComplete((_, _) -> cancelTimeout.run());
    }

    private void runLookup(String source, String key, CompletableFuture<Map<String, String>> result) {
        try {
            result.complete(
                    toStringMap(Objects.requireNonNull(sources.get(source)).settingsOf(key)));
        } catch (Throwable e) {
            result.completeExceptionally(e);
        } finally {
            runningThreads.remove(Thread.currentThread());
        }
    }

    private static Map<String, String> toStringMap(Map<String, ? extends @Nullable Object> settings) {
        Map<String, String> textValues = new HashMap<>();
        Objects.requireNonNull(
                        settings,
                        "KeySettingsSource.settingsOf returned null. Return an empty map for a key with no settings")
                .forEach((setting, value) -> {
                    if (value != null) {
                        textValues.put(setting, value.toString());
                    }
                });
        return Map.copyOf(textValues);
    }

    void close() {
        closed = true;
        runningThreads.forEach(Thread::interrupt);
    }
}
