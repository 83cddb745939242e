package dev.agentquota.internal.config;

import dev.agentquota.internal.call.RunUsage;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitGrammar;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.limit.RateSetting;
import dev.agentquota.store.Costs;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The maximum usage of one run on a quota, set by {@code per-run}. Immutable. */
public final class RunLimit {

    private static final Limit REQUEST_COUNTER = Limit.ofRunLimit(Limit.REQUESTS, 1e6);
    public static final RunLimit NONE = new RunLimit(new RateSetting(List.of(), List.of()));

    private final RateSetting amounts;

    /** Always includes a request counter, so that the store also tracks runs with no spend. */
    public final LimitSet limits;

    /** The canonical form, which {@link #parse} accepts. */
    public final String text;

    private RunLimit(RateSetting amounts) {
        this.amounts = new RateSetting(amounts.limits(), List.of());
        this.limits = LimitSet.of(amounts.limits(), List.of(REQUEST_COUNTER), limit -> null);
        this.text = amounts.limits().isEmpty() ? "unlimited" : this.amounts.toString();
        if (!amounts.limits().isEmpty()) {
            RunUsage.recordRunLimit();
        }
    }

    public static RunLimit parse(String text) {
        return new RunLimit(LimitGrammar.parseRunLimits(text));
    }

    /**
     * Returns this limit overridden, unit by unit, by the {@code per-run} setting of {@code group} and {@code name}.
     */
    RunLimit applySettings(SettingLayers layers, String group, String name) {
        return layers.getEffectiveValue(new Setting(group, name, "per-run"))
                .map(value -> new RunLimit(amounts.mergeWith((RateSetting) value.parsed())))
                .orElse(this);
    }

    public boolean isUnlimited() {
        return !limits.hasEnforcedLimit();
    }

    /** Returns the units other than requests in which a run's calls must declare a cost. */
    public Stream<String> getUnits() {
        return amounts.limits().stream()
                .filter(limit -> !limit.isRequestBased())
                .map(Limit::getUnit);
    }

    /** Returns a {@linkplain #getUnits required unit} that {@code costs} lacks, or null. */
    public @Nullable String findMissingUnit(Costs costs) {
        for (Limit limit : amounts.limits()) {
            if (!limit.isRequestBased() && !costs.hasUnit(limit.getUnit())) {
                return limit.getUnit();
            }
        }
        return null;
    }

    @Override
    public boolean equals(@Nullable Object other) {
        return other instanceof RunLimit runLimit && text.equals(runLimit.text);
    }

    @Override
    public int hashCode() {
        return text.hashCode();
    }
}
