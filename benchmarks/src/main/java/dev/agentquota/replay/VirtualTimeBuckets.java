package dev.agentquota.replay;

import dev.agentquota.TimeSource;
import io.github.bucket4j.Bucket;
import io.github.bucket4j.TimeMeter;
import java.time.Duration;

/** Creates Bucket4j buckets that use the virtual clock. */
final class VirtualTimeBuckets {

    private VirtualTimeBuckets() {}

    static Bucket createPerMinuteBucket(long capacity, TimeSource timeSource) {
        return Bucket.builder()
                .addLimit(limit -> limit.capacity(capacity).refillGreedy(capacity, Duration.ofMinutes(1)))
                .withCustomTimePrecision(new TimeMeter() {
                    @Override
                    public long currentTimeNanos() {
                        return timeSource.nowMicros() * 1000;
                    }

                    @Override
                    public boolean isWallClockBased() {
                        return true;
                    }
                })
                .build();
    }
}
