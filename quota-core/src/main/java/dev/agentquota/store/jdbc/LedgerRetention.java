package dev.agentquota.store.jdbc;

import dev.agentquota.internal.support.MessageText;
import dev.agentquota.store.StoreHost;
import dev.agentquota.store.TotalsQuery;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;

/** Trims records and totals by the host's settings. A database has no default {@code max-records}, and keeps totals permanently by default. */
final class LedgerRetention {
    private static final long WARNING_INTERVAL_MICROS = TimeUnit.HOURS.toMicros(1);

    private final StoreHost host;
    private final Map<String, Long> lastWarningTimes = new ConcurrentHashMap<>();

    LedgerRetention(StoreHost host) {
        this.host = host;
    }

    long computeFirstRetainedDay(long now) {
        return host.getLedgerRetention()
                .map(retention -> TotalsQuery.computeFirstRetainedDay(retention, now))
                .orElse(Long.MIN_VALUE);
    }

    /** Deletes one chunk of each quota's records and totals, and returns the largest deleted row count. */
    int trimAllQuotas(SqlSession session, long now) {
        int maxDeletedCount = 0;
        for (RecordLogs.Head head : RecordLogs.readAllHeads(session)) {
            maxDeletedCount = Math.max(maxDeletedCount, trimRecords(session, head, now));
            if (host.getLedgerRetention().isPresent()) {
                maxDeletedCount = Math.max(
                        maxDeletedCount,
                        LedgerTotalsTable.deleteBefore(session, head.quota(), computeFirstRetainedDay(now)));
            }
        }
        return maxDeletedCount;
    }

    /** Deletes one chunk of a quota's records, and returns the deleted row count. */
    int trimRecords(SqlSession session, RecordLogs.Head head, long now) {
        long maxCount = host.getMaxRecords().orElse(Long.MAX_VALUE);
        RecordTable.TrimResult result = RecordTable.trimRecords(
                session, head, now - TimeUnit.MICROSECONDS.convert(host.getRecordRetention()), maxCount);
        Long lastWarningTime = lastWarningTimes.get(head.quota());
        if (result.coveredSince().isPresent()
                && (lastWarningTime == null || now - lastWarningTime >= WARNING_INTERVAL_MICROS)) {
            lastWarningTimes.put(head.quota(), now);
            System.getLogger(JdbcStore.class.getName())
                    .log(
                            System.Logger.Level.WARNING,
                            "Quota " + MessageText.quote(head.quota()) + " has reached agent-quota.ledger.max-records="
                                    + maxCount + ", so its records cover only the time since "
                                    + Instant.EPOCH.plus(result.coveredSince().getAsLong(), ChronoUnit.MICROS));
        }
        return result.deletedCount();
    }
}
