package dev.agentquota.internal.stats;

import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.DoubleAdder;

/** Cumulative sums by name. Names may be user-supplied, so only the first {@value #MAX_NAME_COUNT} are tracked. */
public final class BoundedSumMap<K> {
    private static final int MAX_NAME_COUNT = 64;

    private final Map<K, DoubleAdder> sums = new ConcurrentHashMap<>();

    void add(K name, double amount) {
        DoubleAdder sum = sums.get(name);
        if (sum == null && sums.size() < MAX_NAME_COUNT) {
            sum = sums.computeIfAbsent(name, _ -> new DoubleAdder());
        }
        if (sum != null && amount != 0) {
            sum.add(amount);
        }
    }

    public Map<K, Double> getSums() {
        Map<K, Double> result = new TreeMap<>();
        sums.forEach((name, sum) -> result.put(name, sum.sum()));
        return result;
    }
}
