package dev.agentquota.limit;

import java.util.Locale;

/** The algorithm with which a limit counts usage. */
public enum Algorithm {
    TOKEN_BUCKET,
    SLIDING_WINDOW,
    FIXED_WINDOW,
    LEAKY_BUCKET,
    /** Concurrency slots, which are freed by release and not by elapsed time. */
    CONCURRENCY,
    /** A run limit, which never refills. Its usage expires one period after the last use. */
    RUN_LIMIT;

    @Override
    public String toString() {
        return name().toLowerCase(Locale.ROOT).replace('_', '-');
    }
}
