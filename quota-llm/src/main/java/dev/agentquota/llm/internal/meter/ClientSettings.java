package dev.agentquota.llm.internal.meter;

import dev.agentquota.llm.ModelPrice;
import dev.agentquota.llm.internal.price.ModelNameMap;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The settings that one client adds to the {@link MeterSettings}. */
public record ClientSettings(
        List<String> quotas,
        ModelNameMap<ModelPrice> prices,
        @Nullable Integer expectedOutputTokens) {
    public static final ClientSettings NONE = new ClientSettings(List.of(), MeterSettings.NONE.prices(), null);

    /** Merges both settings. On a conflict, {@code other} takes precedence. */
    ClientSettings mergeWith(ClientSettings other) {
        if (equals(NONE) || other.equals(NONE)) {
            return equals(NONE) ? other : this;
        }
        return new ClientSettings(
                Stream.concat(quotas.stream(), other.quotas.stream()).distinct().toList(),
                prices.withOverrides(other.prices),
                other.expectedOutputTokens != null ? other.expectedOutputTokens : expectedOutputTokens);
    }
}
