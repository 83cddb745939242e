package dev.agentquota.simulator;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Objects;
import java.util.function.LongSupplier;
import java.util.function.ObjLongConsumer;

/**
 * A model of a vLLM-like server: continuous batching, chunked prefill, an LRU prefix cache, and recomputation after
 * preemption. It serves in arrival order and never rejects a request. Not thread-safe: call it on its scheduler's thread.
 */
public final class InferenceServer {
    public static final int DEFAULT_CACHE_TOKENS = 467_000;
    private static final int MAX_STEP_TOKENS = 8_192;
    private static final int MAX_SEQUENCE_COUNT = 1_024;

    private final StepCost stepCost;
    private final int cacheTokens;
    private final LongSupplier clock;
    private final ObjLongConsumer<Runnable> scheduler;
    private final Deque<Sequence> waiting = new ArrayDeque<>();
    private final List<Sequence> running = new ArrayList<>();
    private PrefixCache cache;
    private double slowdown = 1;
    private boolean isStepping;

    // The step being scheduled.
    private int stepTokens;
    private long prefillTokens;
    private long contextTokens;
    private long attentionPairs;

    /**
     * Creates an idle server.
     *
     * @param clock returns the time in microseconds
     * @param scheduler runs a task after a delay in microseconds
     */
    public InferenceServer(
            StepCost stepCost, int cacheTokens, LongSupplier clock, ObjLongConsumer<Runnable> scheduler) {
        this.stepCost = stepCost;
        this.cacheTokens = cacheTokens;
        this.clock = clock;
        this.scheduler = scheduler;
        this.cache = new PrefixCache(cacheTokens);
    }

    public void submit(Sequence sequence) {
        if (sequence.inputTokens + sequence.outputTokens > cacheTokens) {
            throw new IllegalArgumentException("The request does not fit in cacheTokens=" + cacheTokens);
        }
        sequence.submittedAt = clock.getAsLong();
        waiting.add(sequence);
        if (!isStepping) {
            isStepping = true;
            scheduler.accept(this::startStep, 0);
        }
    }

    /** Multiplies the duration of every later step. */
    public void setSlowdown(double factor) {
        slowdown = factor;
    }

    /** Aborts every request and empties the cache. */
    public void restart() {
        List<Sequence> aborted = new ArrayList<>(running);
        aborted.addAll(waiting);
        running.clear();
        waiting.clear();
        cache = new PrefixCache(cacheTokens);
        aborted.forEach(sequence -> sequence.listener.onAbort(sequence));
    }

    private void startStep() {
        stepTokens = 0;
        prefillTokens = contextTokens = attentionPairs = 0;
        int runningCount = running.size();
        for (int i = 0; i < running.size(); i++) {
            Sequence sequence = running.get(i);
            int missingTokens = sequence.getContextTokens() - sequence.allocatedTokens;
            while (i < running.size() && !cache.canPin(missingTokens)) {
                preempt(running.removeLast());
            }
            if (i < running.size()) {
                schedule(sequence);
            }
        }
        if (running.size() == runningCount) {
            admitWaiting();
        }
        isStepping = !running.isEmpty() || !waiting.isEmpty();
        if (isStepping) {
            long micros = stepCost.computeMicros(prefillTokens, contextTokens, running.size(), attentionPairs);
            scheduler.accept(this::finishStep, Math.round((double) micros * slowdown));
        }
    }

    private void admitWaiting() {
        while (!waiting.isEmpty()
                && stepTokens < MAX_STEP_TOKENS
                && running.size() < MAX_SEQUENCE_COUNT
                && cache.canPin(waiting.getFirst().getContextTokens())) {
            Sequence sequence = waiting.removeFirst();
            int prefixTokens = cache.removePrefix(getCacheKey(sequence));
            boolean isNew = sequence.scheduledAt < 0;
            sequence.computedTokens =
                    Math.min(prefixTokens, isNew ? sequence.sharedPrefixTokens : sequence.getContextTokens() - 1);
            if (isNew) {
                sequence.scheduledAt = clock.getAsLong();
                sequence.cachedTokens = sequence.computedTokens;
            }
            running.add(sequence);
            schedule(sequence);
        }
    }

    private void schedule(Sequence sequence) {
        cache.pin(sequence.getContextTokens() - sequence.allocatedTokens);
        sequence.allocatedTokens = sequence.getContextTokens();
        int remainingTokens = sequence.getContextTokens() - sequence.computedTokens;
        int chunkTokens = Math.min(remainingTokens, MAX_STEP_TOKENS - stepTokens);
        stepTokens += chunkTokens;
        sequence.computedTokens += chunkTokens;
        if (remainingTokens == 1) {
            contextTokens += sequence.computedTokens;
        } else {
            prefillTokens += chunkTokens;
            attentionPairs += (long) chunkTokens * sequence.computedTokens;
        }
    }

    private void preempt(Sequence sequence) {
        cache.unpin(sequence.allocatedTokens, getCacheKey(sequence), sequence.computedTokens);
        sequence.allocatedTokens = 0;
        waiting.addFirst(sequence);
    }

    private static Object getCacheKey(Sequence sequence) {
        return Objects.requireNonNullElse(sequence.conversation, sequence);
    }

    private void finishStep() {
        List<Runnable> events = new ArrayList<>();
        for (Sequence sequence : running) {
            if (sequence.computedTokens == sequence.getContextTokens() && ++sequence.generatedTokens == 1) {
                events.add(() -> sequence.listener.onFirstToken(sequence));
            }
            if (sequence.generatedTokens == sequence.outputTokens) {
                cache.unpin(sequence.allocatedTokens, sequence.conversation, sequence.computedTokens);
                events.add(() -> sequence.listener.onComplete(sequence));
            }
        }
        running.removeIf(sequence -> sequence.generatedTokens == sequence.outputTokens);
        events.forEach(Runnable::run);
        startStep();
    }
}
