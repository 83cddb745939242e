package dev.agentquota.internal.config;

import dev.agentquota.limit.ConcurrencySetting;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.RateSetting;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** A setting's value, as original text and in parsed form. */
record SettingValue(String text, Object parsed) {

    static SettingValue of(RateSetting rates) {
        return new SettingValue(rates.toString(), rates);
    }

    /** Applies {@code override} to this value. If it replaces this value completely, its original text is preserved. */
    SettingValue mergeWith(SettingValue override) {
        if (parsed instanceof ConcurrencySetting base && override.parsed instanceof ConcurrencySetting later) {
            ConcurrencySetting merged = base.mergeWith(later);
            return merged.limits().equals(later.limits()) && merged.isAuto() == later.isAuto()
                    ? override
                    : new SettingValue(merged.toString(), merged);
        }
        return parsed instanceof RateSetting baseRates
                        && override.parsed instanceof RateSetting rates
                        && baseRates.withoutOverriddenBy(rates).size() > 0
                ? of(baseRates.mergeWith(rates))
                : override;
    }

    /** Returns the text of the portion of this value that {@code override} replaces, or null if it replaces nothing. */
    @Nullable
    String getReplacedText(SettingValue override) {
        if (!(parsed instanceof RateSetting baseRates && override.parsed instanceof RateSetting rates)) {
            return text;
        }
        List<Limit> replaced =
                baseRates.limits().stream().filter(rates::overridesLimit).toList();
        return replaced.equals(baseRates.limits())
                ? text
                : replaced.isEmpty() ? null : new RateSetting(replaced, List.of()).toString();
    }

    Stream<Limit> getBudgets() {
        return parsed instanceof RateSetting rates
                ? rates.limits().stream().filter(limit -> limit.isBudget() && !limit.isRunLimit())
                : Stream.empty();
    }
}
