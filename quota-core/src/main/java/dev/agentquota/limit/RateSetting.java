package dev.agentquota.limit;

import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The value of one {@code rate} setting.
 *
 * @param exemptions the inherited limits that it removes without replacing them
 */
public record RateSetting(List<Limit> limits, List<Exemption> exemptions) {
    /** The maximum number of limits and exemptions in one value. */
    public static final int MAX_ITEM_COUNT = 16;

    private static final Exemption EXEMPT_ALL = new Exemption(null, 0);

    /**
     * An {@code unlimited} item. It applies to every unit if {@code unit} is null, and to every period if {@code
     * periodMicros} is 0.
     */
    public record Exemption(@Nullable String unit, long periodMicros) {
        /** Returns the exemption for the unit and period of {@code limit}. */
        public static Exemption of(Limit limit) {
            return new Exemption(limit.getUnit(), limit.getPeriodMicros());
        }

        boolean appliesTo(Limit limit) {
            return (unit == null || unit.equals(limit.getUnit()))
                    && (periodMicros == 0 || periodMicros == limit.getPeriodMicros());
        }

        @Override
        public String toString() {
            return "unlimited" + (unit == null ? "" : " " + unit)
                    + (periodMicros == 0
                            ? ""
                            : "/"
                                    + LimitGrammar.formatPeriod(
                                            periodMicros == PeriodFormat.toNominalMicros(Limit.MONTH)
                                                    ? Limit.MONTH
                                                    : periodMicros));
        }
    }

    /** Returns whether this value exempts or {@linkplain #replacesLimit replaces} an inherited limit. */
    public boolean overridesLimit(Limit inherited) {
        return exemptions.stream().anyMatch(exemption -> exemption.appliesTo(inherited))
                || limits.stream().anyMatch(limit -> replacesLimit(limit, inherited));
    }

    /** Rates of one unit replace each other. Budgets do so only if their periods are equal. */
    private static boolean replacesLimit(Limit limit, Limit inherited) {
        return limit.getUnit().equals(inherited.getUnit())
                && (limit.getPeriodMicros() == inherited.getPeriodMicros()
                        || !(limit.isBudget() || inherited.isBudget()));
    }

    /**
     * Returns whether an inherited limit is kept although a limit here resembles a replacement, such as a daily and a
     * monthly budget.
     */
    public boolean appearsToOverride(Limit inherited) {
        return !overridesLimit(inherited)
                && limits.stream()
                        .anyMatch(limit -> limit.getUnit().equals(inherited.getUnit())
                                && limit.hasLongPeriod() == inherited.hasLongPeriod());
    }

    /**
     * Returns this value plus an exemption for each inherited limit that it {@linkplain #appearsToOverride appears to
     * override}.
     */
    public RateSetting withSimilarLimitsExempted(Stream<Limit> inherited) {
        return new RateSetting(
                limits,
                Stream.concat(
                                exemptions.stream(),
                                inherited.filter(this::appearsToOverride).map(Exemption::of))
                        .distinct()
                        .toList());
    }

    /** Returns the items of this value that {@code later} does not override. */
    public RateSetting withoutOverriddenBy(RateSetting later) {
        return new RateSetting(
                limits.stream().filter(limit -> !later.overridesLimit(limit)).toList(),
                exemptions.stream()
                        .filter(exemption -> !later.exemptions.contains(exemption)
                                && !later.exemptions.contains(EXEMPT_ALL)
                                && !later.exemptions.contains(new Exemption(exemption.unit, 0))
                                && later.limits.stream().map(Exemption::of).noneMatch(exemption::equals))
                        .toList());
    }

    /** Returns the combination of this value and {@code later}, which takes precedence. */
    public RateSetting mergeWith(RateSetting later) {
        RateSetting remaining = withoutOverriddenBy(later);
        return new RateSetting(
                Stream.concat(remaining.limits.stream(), later.limits.stream()).toList(),
                Stream.concat(remaining.exemptions.stream(), later.exemptions.stream())
                        .toList());
    }

    /** Returns this value without an unqualified {@code unlimited}. */
    public RateSetting withoutGlobalExemption() {
        return new RateSetting(
                limits,
                exemptions.stream()
                        .filter(exemption -> !exemption.equals(EXEMPT_ALL))
                        .toList());
    }

    public int size() {
        return limits.size() + exemptions.size();
    }

    /** Returns the canonical text, which {@link LimitGrammar} parses to an equal value. */
    @Override
    public String toString() {
        return Stream.concat(exemptions.stream(), limits.stream())
                .map(Object::toString)
                .collect(Collectors.joining(", "));
    }
}
