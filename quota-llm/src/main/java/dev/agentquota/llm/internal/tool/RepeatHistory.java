package dev.agentquota.llm.internal.tool;

import java.util.LinkedHashMap;
import java.util.SequencedMap;
import org.jspecify.annotations.Nullable;

/**
 * Counts the consecutive identical results of each tool and arguments in one run. It keeps 64-bit hashes only, for the
 * {@link #MAX_ENTRY_COUNT} most recently used arguments. Thread-safe.
 */
final class RepeatHistory {
    static final int MAX_ENTRY_COUNT = 128;

    /** The results for one tool and arguments. */
    static final class Entry {
        private long resultHash;
        private int identicalResultCount;
        private int skippedCallCount;

        /** Returns 0 if the call may run, and otherwise how many calls have been skipped, including this one. */
        synchronized int recordCall(int maxRepeats) {
            return identicalResultCount < maxRepeats ? 0 : ++skippedCallCount;
        }

        void recordResult(String result) {
            long hash = ContentHash.hashText(result);
            synchronized (this) {
                if (hash != resultHash) {
                    resultHash = hash;
                    identicalResultCount = 0;
                    skippedCallCount = 0;
                }
                identicalResultCount++;
            }
        }
    }

    private final SequencedMap<Long, Entry> entriesByCallHash = new LinkedHashMap<>(4, 0.75f, true);

    Entry getEntry(String toolName, @Nullable Object arguments) {
        long callHash = ContentHash.hashCall(toolName, arguments);
        synchronized (this) {
            Entry entry = entriesByCallHash.computeIfAbsent(callHash, _ -> new Entry());
            if (entriesByCallHash.size() > MAX_ENTRY_COUNT) {
                entriesByCallHash.pollFirstEntry();
            }
            return entry;
        }
    }
}
