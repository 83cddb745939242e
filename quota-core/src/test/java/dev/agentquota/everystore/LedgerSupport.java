package dev.agentquota.everystore;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.UsagePage;
import dev.agentquota.UsageQuery;
import dev.agentquota.UsageRecord;
import java.time.Duration;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;

/** Helpers for tests of usage records. */
final class LedgerSupport {
    static final LocalDate FIRST_DAY = LocalDate.of(2027, 1, 1);
    static final LocalDate LAST_DAY = LocalDate.of(2029, 12, 31);

    private LedgerSupport() {}

    static void chargeCall(Quotas node, QuotaRequest request, double usd) {
        try (Permit permit = node.acquire(request.cost("usd", 0.000_000_001).maxWait(Duration.ZERO))) {
            permit.settle("usd", usd);
        }
        flushWrites(node);
    }

    /** A read includes everything that its node has written to the quota {@code q}. */
    static void flushWrites(Quotas node) {
        node.listUsage("q", UsageQuery.all().newestFirst().limit(1));
    }

    static List<UsageRecord> listAllRecords(Quotas node, String quota, UsageQuery query) {
        List<UsageRecord> records = new ArrayList<>();
        for (UsagePage page = node.listUsage(quota, query);
                !page.records().isEmpty();
                page = node.listUsage(quota, query.after(page.nextCursor()))) {
            records.addAll(page.records());
        }
        return records;
    }

    /** Advances the clock a second at a time, for at most ten minutes, so that the nodes' timers and round trips run. */
    static void advanceUntil(SteppingClock clock, String description, BooleanSupplier condition) {
        for (int seconds = 0; !condition.getAsBoolean(); seconds++) {
            assertThat(seconds).as("seconds until " + description).isLessThan(600);
            advanceClock(clock, Duration.ofSeconds(1));
            LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(Math.min(seconds + 1, 20)));
        }
    }

    static void advanceClock(SteppingClock clock, Duration duration) {
        clock.jumpTo(clock.getInstant().plus(duration));
    }
}
