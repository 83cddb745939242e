package dev.agentquota.internal.support;

import dev.agentquota.limit.Limit;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.concurrent.TimeUnit;

/** Converts times and durations to and from the engine's unit: microseconds, capped at {@link Limit#FOREVER}. */
public final class Micros {
    private Micros() {}

    public static long of(Duration duration) {
        return Math.min(Limit.FOREVER, TimeUnit.MICROSECONDS.convert(duration));
    }

    public static Duration toDuration(long micros) {
        return Duration.of(micros, ChronoUnit.MICROS);
    }

    public static Instant toInstant(long micros) {
        return Instant.EPOCH.plus(micros, ChronoUnit.MICROS);
    }
}
