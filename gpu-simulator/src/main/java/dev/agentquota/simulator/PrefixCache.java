package dev.agentquota.simulator;

import java.util.LinkedHashMap;
import java.util.Map;
import java.util.SequencedMap;
import org.jspecify.annotations.Nullable;

/** The KV cache. Running sequences pin their tokens; the rest holds idle prefixes, evicted LRU and tail first. */
final class PrefixCache {
    private final int capacityTokens;
    private final SequencedMap<Object, Integer> idlePrefixes = new LinkedHashMap<>();
    private long pinnedTokens;
    private long idleTokens;

    PrefixCache(int capacityTokens) {
        this.capacityTokens = capacityTokens;
    }

    boolean canPin(int tokens) {
        return pinnedTokens + tokens <= capacityTokens;
    }

    void pin(int tokens) {
        pinnedTokens += tokens;
        while (pinnedTokens + idleTokens > capacityTokens) {
            Map.Entry<Object, Integer> oldest = idlePrefixes.firstEntry();
            int evicted = (int) Math.min(oldest.getValue(), pinnedTokens + idleTokens - capacityTokens);
            idleTokens -= evicted;
            idlePrefixes.compute(oldest.getKey(), (_, length) -> length == evicted ? null : length - evicted);
        }
    }

    /** Unpins {@code tokens}, of which the first {@code reusableTokens} stay cached as the conversation's prefix. */
    void unpin(int tokens, @Nullable Object conversation, int reusableTokens) {
        pinnedTokens -= tokens;
        if (conversation != null && reusableTokens > 0) {
            removePrefix(conversation);
            idlePrefixes.put(conversation, reusableTokens);
            idleTokens += reusableTokens;
        }
    }

    /** Removes the conversation's idle prefix and returns its length. */
    int removePrefix(Object conversation) {
        Integer length = idlePrefixes.remove(conversation);
        idleTokens -= length == null ? 0 : length;
        return length == null ? 0 : length;
    }
}
