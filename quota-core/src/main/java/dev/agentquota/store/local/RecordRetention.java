package dev.agentquota.store.local;

import dev.agentquota.store.StoreHost;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;

/** The retention rules of the record logs in one process. Thread-safe. */
public final class RecordRetention {
    private static final System.Logger LOG = System.getLogger("dev.agentquota");
    private static final long LOG_INTERVAL_MICROS = TimeUnit.HOURS.toMicros(1);

    private final StoreHost host;
    private final long defaultMaxRecords;
    private final Map<String, Long> nextLogTimeByQuota = new ConcurrentHashMap<>();

    public RecordRetention(StoreHost host, long defaultMaxRecords) {
        this.host = host;
        this.defaultMaxRecords = defaultMaxRecords;
    }

    public long getMaxRecords() {
        return host.getMaxRecords().orElse(defaultMaxRecords);
    }

    public long getWallClockMicros() {
        return host.getNowMicros() - host.getWallClockLagMicros();
    }

    /** Returns the time before which records have expired. */
    public long getCutoffMicros() {
        long now = getWallClockMicros();
        return now - Math.min(now, TimeUnit.MICROSECONDS.convert(host.getRecordRetention()));
    }

    /** Returns whether an early trim of this quota is to be logged now, which is at most once an hour. */
    public boolean isLogDue(String quota, long nowMicros) {
        return nowMicros >= nextLogTimeByQuota.getOrDefault(quota, Long.MIN_VALUE);
    }

    /** Logs that {@code max-records} has trimmed records that had not expired. */
    public void logEarlyTrim(String quota, long oldestRecordMicros, long nowMicros) {
        nextLogTimeByQuota.put(quota, nowMicros + LOG_INTERVAL_MICROS);
        LOG.log(
                System.Logger.Level.WARNING,
                "Quota '" + quota + "' has reached agent-quota.ledger.max-records=" + getMaxRecords()
                        + ", so its usage records now cover only the last "
                        + Duration.ofSeconds(
                                TimeUnit.MICROSECONDS.toSeconds(Math.max(0, nowMicros - oldestRecordMicros)))
                        + ", since " + Instant.EPOCH.plus(oldestRecordMicros, ChronoUnit.MICROS)
                        + ", of record-retention="
                        + host.getRecordRetention() + ". Totals and credits are not affected");
    }
}
