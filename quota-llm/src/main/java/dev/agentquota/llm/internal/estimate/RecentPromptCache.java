package dev.agentquota.llm.internal.estimate;

import dev.agentquota.llm.internal.wire.ModelRequest.Prefix;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReferenceArray;
import org.jspecify.annotations.Nullable;

/**
 * A direct-mapped cache of the hashes of prompts that a provider may still have cached. An entry overwrites its slot,
 * so the cache is lock-free and bounded, and a collision only raises one estimate.
 */
final class RecentPromptCache {
    private static final int SLOT_COUNT = 1 << 14;
    private static final long TTL_MICROS = TimeUnit.MINUTES.toMicros(5);

    /** Providers do not cache shorter prompts. */
    private static final int MIN_CACHEABLE_TOKENS = 1024;

    record CachedPrefix(Prefix prefix, long tokenCount, long recordedAtMicros) {
        boolean mayBeCached(long nowMicros) {
            return nowMicros - recordedAtMicros < TTL_MICROS;
        }
    }

    private final AtomicReferenceArray<@Nullable CachedPrefix> slots = new AtomicReferenceArray<>(SLOT_COUNT);

    /** Returns the entry of the longest recorded prefix in {@code prefixes}, or null. */
    @Nullable
    CachedPrefix findLongestPrefix(List<Prefix> prefixes) {
        for (int i = prefixes.size() - 1; i >= 0; i--) {
            CachedPrefix entry = slots.get(getSlotIndex(prefixes.get(i)));
            if (entry != null && entry.prefix.hash() == prefixes.get(i).hash()) {
                return entry;
            }
        }
        return null;
    }

    /**
     * Records the last two prefixes: the whole prompt, which its conversation continues, and the prompt without its
     * last message, which other conversations may share.
     */
    void recordPrompt(List<Prefix> prefixes, long tokenCount, long nowMicros) {
        for (int i = Math.max(0, prefixes.size() - 2); i < prefixes.size(); i++) {
            Prefix prefix = prefixes.get(i);
            double fraction = (double) prefix.byteCount()
                    / Math.max(1, prefixes.get(prefixes.size() - 1).byteCount());
            if (tokenCount * fraction >= MIN_CACHEABLE_TOKENS) {
                slots.set(getSlotIndex(prefix), new CachedPrefix(prefix, (long) (tokenCount * fraction), nowMicros));
            }
        }
    }

    private static int getSlotIndex(Prefix prefix) {
        return Long.hashCode(prefix.hash()) & (SLOT_COUNT - 1);
    }
}
