package dev.agentquota;

import org.jspecify.annotations.Nullable;

/** The priority of a call, highest first. Priority orders waiting calls and never overrides a limit. */
public enum Priority {
    /** Precedes all other priorities regardless of aging, and may borrow below {@code borrow-floor}. */
    CRITICAL,
    HIGH,
    /** The default. */
    NORMAL,
    LOW,
    /** The first to be paused when a quota sheds load. */
    BACKGROUND;

    /**
     * Returns the lower priority, unless one is {@code CRITICAL}, so that sub-agents cannot raise a batch job's
     * priority.
     */
    public static @Nullable Priority combine(@Nullable Priority first, @Nullable Priority second) {
        if (first == null || second == null) {
            return first == null ? second : first;
        }
        if (first == CRITICAL || second == CRITICAL) {
            return CRITICAL;
        }
        return first.compareTo(second) > 0 ? first : second;
    }

    /** Returns the rank of this priority; 0 is the highest. */
    @SuppressWarnings("EnumOrdinal") // constants are declared in priority order
    public int level() {
        return ordinal();
    }
}
