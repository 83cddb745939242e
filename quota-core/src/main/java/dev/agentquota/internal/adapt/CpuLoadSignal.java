package dev.agentquota.internal.adapt;

import com.sun.management.OperatingSystemMXBean;
import dev.agentquota.LoadSignal;
import dev.agentquota.TimeSource;
import java.lang.management.ManagementFactory;
import java.util.concurrent.atomic.AtomicLong;

/** The CPU load of the machine or container. Reading it is slow, so it is sampled at most twice a second. */
final class CpuLoadSignal implements LoadSignal {
    private static final long SAMPLE_INTERVAL_MICROS = 500_000;

    private final TimeSource timeSource;
    private final AtomicLong sampledAt = new AtomicLong();
    private volatile double load;

    CpuLoadSignal(TimeSource timeSource) {
        this.timeSource = timeSource;
    }

    @Override
    public double load() {
        long now = timeSource.nowMicros();
        long lastSampledAt = sampledAt.get();
        if (now - lastSampledAt >= SAMPLE_INTERVAL_MICROS && sampledAt.compareAndSet(lastSampledAt, now)) {
            load = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class)
                    .getCpuLoad();
        }
        return load;
    }
}
