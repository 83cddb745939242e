package dev.agentquota.llm.internal.wire;

import java.util.List;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The conditions of a request that select or multiply its model's prices.
 *
 * @param variant an image's quality and shape, or a search's context size; empty if there is none
 * @param serviceTier empty for the standard tier
 */
public record PriceTiers(String variant, String serviceTier, boolean fast, boolean regional) {
    public static final PriceTiers STANDARD = new PriceTiers("", "", false, false);

    private static final Pattern IMAGE_SIZE = Pattern.compile("(\\d+)x(\\d+)");

    public static PriceTiers ofVariant(String variant) {
        return new PriceTiers(variant, "", false, false);
    }

    /** Returns a variant such as {@code high} or {@code high-wide}. Sizes below 1024x1024 have one price each. */
    public static String toImageVariant(String quality, String size) {
        String name = quality.isEmpty() ? "auto" : quality.toLowerCase(Locale.ROOT);
        Matcher dimensions = IMAGE_SIZE.matcher(size);
        if (!dimensions.matches()) {
            return name;
        }
        if (!dimensions.group(1).equals(dimensions.group(2))) {
            return name + "-wide";
        }
        return size.equals("256x256") || size.equals("512x512") ? size : name;
    }

    /** Converts a provider's name of a service tier. Returns null for {@code auto}, which does not tell the tier. */
    static @Nullable String parseServiceTier(String name) {
        String tier = name.toLowerCase(Locale.ROOT).replace("on_demand_", "").replace('_', '-');
        return switch (tier) {
            case "auto", "null" -> null;
            case "default", "standard", "on-demand" -> "";
            default -> tier;
        };
    }

    /** Returns these tiers with the region that the URL of {@code request} selects. */
    public PriceTiers withRegionOf(ModelRequest request) {
        return !regional && request.hasRegionalUrl() ? new PriceTiers(variant, serviceTier, fast, true) : this;
    }

    /** Returns the names of the tiers, most specific first. */
    public List<String> getNames() {
        if (equals(STANDARD)) {
            return List.of();
        }
        return Stream.of(variant, serviceTier, fast ? "fast" : "", regional ? "regional" : "")
                .filter(name -> !name.isEmpty())
                .distinct()
                .toList();
    }
}
