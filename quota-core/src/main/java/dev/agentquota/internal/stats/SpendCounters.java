package dev.agentquota.internal.stats;

import dev.agentquota.store.Costs;
import dev.agentquota.store.LedgerTotal;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/** The spend, credit changes and alerts of one quota on this node. */
public final class SpendCounters {
    private static final int MAX_MODEL_COUNT = 50;

    public final BoundedSumMap<String> spent = new BoundedSumMap<>();
    public final BoundedSumMap<String> creditAdded = new BoundedSumMap<>();
    public final BoundedSumMap<String> creditRemoved = new BoundedSumMap<>();
    private final Map<String, BoundedSumMap<String>> byModel = new ConcurrentHashMap<>();
    private final Map<String, BoundedSumMap<Double>> alertsByUnit = new ConcurrentHashMap<>();

    void countSpent(@Nullable String model, Costs costs) {
        costs.forEach(spent::add);
        if (model != null) {
            BoundedSumMap<String> sums = byModel.get(model);
            if (sums == null) {
                boolean isTracked =
                        byModel.size() < MAX_MODEL_COUNT && model.length() <= LedgerTotal.Id.MAX_NAME_LENGTH;
                sums = byModel.computeIfAbsent(isTracked ? model : "other", _ -> new BoundedSumMap<>());
            }
            costs.forEach(sums::add);
        }
    }

    public void countCredit(String unit, double amount) {
        (amount < 0 ? creditRemoved : creditAdded).add(unit, Math.abs(amount));
    }

    public void countAlert(String unit, double threshold) {
        alertsByUnit.computeIfAbsent(unit, _ -> new BoundedSumMap<>()).add(threshold, 1);
    }

    public Map<String, Map<String, Double>> getSpentByModel() {
        Map<String, Map<String, Double>> result = new TreeMap<>();
        byModel.forEach((model, sums) -> result.put(model, sums.getSums()));
        return result;
    }

    public Map<String, Map<Double, Long>> getAlertCounts() {
        Map<String, Map<Double, Long>> result = new TreeMap<>();
        alertsByUnit.forEach((unit, sums) -> sums.getSums()
                .forEach((threshold, count) ->
                        result.computeIfAbsent(unit, _ -> new TreeMap<>()).put(threshold, count.longValue())));
        return result;
    }
}
