package dev.agentquota;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** The settings of one quota. Each has a YAML path for {@link #set}; the common ones also have a method. */
public final class QuotaSpec {
    private final List<Map.Entry<String, String>> settings = new ArrayList<>();

    /** Creates an empty specification. */
    public QuotaSpec() {}

    /** The paths and values, in the order that they were set. */
    public List<Map.Entry<String, String>> settings() {
        return List.copyOf(settings);
    }

    /**
     * Sets any setting by its path, such as {@code tiers.pro.rate} or {@code keys[gpt-4.1].mode}. Path keywords ignore
     * case and dashes; tier and key names must match exactly.
     */
    public QuotaSpec set(String setting, String value) {
        settings.add(Map.entry(setting, value));
        return this;
    }

    /** Sets the rate limits across all keys, such as {@code 500/min, 200k tokens/min}. */
    public QuotaSpec totalRate(String limits) {
        return set("total.rate", limits);
    }

    /** Sets the maximum number of concurrent calls across all keys. */
    public QuotaSpec totalConcurrency(int callCount) {
        return set("total.concurrency", Integer.toString(callCount));
    }

    /** Sets the rate limits of each key. */
    public QuotaSpec perKeyRate(String limits) {
        return set("per-key.rate", limits);
    }

    /** Sets the maximum number of concurrent calls per key. */
    public QuotaSpec perKeyConcurrency(int callCount) {
        return set("per-key.concurrency", Integer.toString(callCount));
    }

    /** Sets the maximum wait of calls that specify none. The default is 30 seconds. */
    public QuotaSpec maxWait(Duration maxWait) {
        return set("max-wait", maxWait.toString());
    }

    /** Sets the maximum number of waiting calls on this node. The default is 10,000. */
    public QuotaSpec maxQueue(int callCount) {
        return set("max-queue", Integer.toString(callCount));
    }
}
