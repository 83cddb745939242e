package dev.agentquota.internal.config;

import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.store.Costs;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A quota's identity, its current settings, and the units and keys that its calls are known to supply. */
public final class Quota {
    public final String name;

    /** The array index in each {@link QuotaLocal}. */
    final int index;

    private volatile QuotaConfig config;
    private volatile QuotaConfig baseConfig;

    /** The units in which every observed or declared call has a cost, or null before the first call. */
    private volatile @Nullable List<String> suppliedUnits;

    private volatile boolean hasKeylessCalls;
    private volatile @Nullable String shardConflict;

    Quota(String name, int index, QuotaConfig baseConfig) {
        this.name = name;
        this.index = index;
        this.baseConfig = baseConfig;
        this.config = baseConfig;
    }

    /** Returns the effective settings, including overrides. */
    public QuotaConfig getConfig() {
        return config;
    }

    /**
     * Returns the settings without overrides. Only these determine what a call must supply, so an override cannot make
     * calls invalid.
     */
    public QuotaConfig getBaseConfig() {
        return baseConfig;
    }

    /** Returns why the configured shard cannot be used, or null. See {@link ShardAssignments}. */
    public @Nullable String getShardConflict() {
        return shardConflict;
    }

    void setShardConflict(@Nullable String shardConflict) {
        this.shardConflict = shardConflict;
    }

    void setConfig(QuotaConfig config) {
        this.config = config;
    }

    void setBaseConfig(QuotaConfig baseConfig) {
        this.baseConfig = baseConfig;
    }

    /**
     * Returns a required unit that {@code costs} lacks. If there is none, records the supplied units and returns null.
     */
    public @Nullable String findMissingUnit(Costs costs) {
        List<String> requiredUnits = baseConfig.units;
        for (int i = 0; i < requiredUnits.size(); i++) {
            if (!costs.hasUnit(requiredUnits.get(i))) {
                return requiredUnits.get(i);
            }
        }
        List<String> supplied = suppliedUnits;
        boolean needsUpdate = supplied == null;
        for (int i = 0; supplied != null && i < supplied.size(); i++) {
            needsUpdate |= !costs.hasUnit(supplied.get(i));
        }
        if (needsUpdate) {
            intersectSuppliedUnits(costs);
        }
        return null;
    }

    private synchronized void intersectSuppliedUnits(Costs costs) {
        List<String> units = new ArrayList<>();
        costs.forEach((unit, amount) -> units.add(unit));
        List<String> supplied = suppliedUnits;
        suppliedUnits = units.stream()
                .filter(unit -> supplied == null || supplied.contains(unit))
                .toList();
    }

    /** Records that some calls have no explicit key. */
    public void expectKeylessCalls() {
        hasKeylessCalls = true;
    }

    /** Throws if observed or declared calls would be invalid under {@code newConfig}. */
    void checkCompatibleWithKnownCalls(QuotaConfig newConfig, boolean isConfigured) {
        if (suppliedUnits == null) {
            return;
        }
        String missingUnit = newConfig.units.stream()
                .filter(unit -> !isUnitSupplied(unit))
                .findFirst()
                .orElse(null);
        String problem = missingUnit != null
                ? "not every call pays " + MessageText.quote(missingUnit)
                        + ". Add a cost in that unit to every call first"
                : hasKeylessCalls && newConfig.limitsEveryKey && newConfig.keyBy == null
                        ? "it has per-key limits, but some calls have no key. Set key-by to agent, tenant or user"
                        : !isConfigured && newConfig.layers.equals(SettingLayers.EMPTY)
                                ? "it is in use, so it cannot be removed. To lift its limits, set them to 'unlimited'"
                                : null;
        if (problem != null) {
            throw new QuotaConfigurationException(name, null, problem);
        }
    }

    boolean isUnitSupplied(String unit) {
        List<String> supplied = suppliedUnits;
        return baseConfig.units.contains(unit) || (supplied != null && supplied.contains(unit));
    }
}
