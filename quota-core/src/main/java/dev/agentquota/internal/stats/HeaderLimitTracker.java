package dev.agentquota.internal.stats;

import dev.agentquota.QuotaSnapshot;
import dev.agentquota.TimeSource;
import dev.agentquota.internal.support.Micros;
import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Remembers the latest response whose rate limit headers left a quota less capacity than its own limit did. */
public final class HeaderLimitTracker {
    private static final Duration RETENTION = Duration.ofSeconds(10);

    /** A provider's figure lags by a round trip, so a small difference far from the limit slows nothing. */
    private static final double LOW_CAPACITY_FRACTION = 0.25;

    private final TimeSource timeSource;
    private volatile QuotaSnapshot.@Nullable HeaderLimit latest;

    HeaderLimitTracker(TimeSource timeSource) {
        this.timeSource = timeSource;
    }

    /** Compares {@code remaining} with {@code totalUsage}, which must not have been lowered to it yet. */
    public void recordRemaining(String unit, double remaining, List<QuotaSnapshot.Use> totalUsage) {
        if (totalUsage.stream()
                .anyMatch(use -> use.unit().equals(unit)
                        && use.period() != null
                        && use.period().compareTo(Duration.ofDays(1)) < 0
                        && remaining + 1 <= use.remaining()
                        && remaining <= LOW_CAPACITY_FRACTION * use.capacity())) {
            latest = new QuotaSnapshot.HeaderLimit(unit, remaining, Micros.toInstant(timeSource.nowMicros()));
        }
    }

    public QuotaSnapshot.@Nullable HeaderLimit findRecentLimit() {
        QuotaSnapshot.HeaderLimit limit = latest;
        return limit != null && limit.latest().plus(RETENTION).isAfter(Micros.toInstant(timeSource.nowMicros()))
                ? limit
                : null;
    }
}
