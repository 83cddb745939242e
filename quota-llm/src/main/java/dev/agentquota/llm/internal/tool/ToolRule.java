package dev.agentquota.llm.internal.tool;

import dev.agentquota.spi.CostParser;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * The settings under one name or pattern.
 *
 * @param cost the amount for each unit, or null if a shorter pattern decides
 * @param maxRepeats {@link #UNLIMITED_REPEATS} for no limit, or null if a shorter pattern decides
 */
public record ToolRule(
        String pattern,
        List<String> quotas,
        @Nullable Map<String, Double> cost,
        @Nullable Integer maxRepeats) {
    public static final int UNLIMITED_REPEATS = Integer.MAX_VALUE;

    private static final Pattern VALID_PATTERN = Pattern.compile("\\*|[^*?,|\\[\\]\\s][^*?,|\\[\\]]*\\*?");

    /** Returns a rule with no settings, or throws {@link IllegalArgumentException} if the pattern is invalid. */
    public static ToolRule of(String pattern) {
        if (!VALID_PATTERN.matcher(pattern).matches() || pattern.endsWith(" ")) {
            throw new IllegalArgumentException(
                    "'" + pattern + "' is not a tool name or pattern. Write one tool's exact "
                            + "name, or the start of a name followed by one *, such as github_*");
        }
        return new ToolRule(pattern, List.of(), null, null);
    }

    public ToolRule withQuotas(List<String> quotaNames) {
        return new ToolRule(pattern, List.copyOf(quotaNames), cost, maxRepeats);
    }

    public ToolRule withCost(String costText) {
        return new ToolRule(pattern, quotas, CostParser.parseCost(costText), maxRepeats);
    }

    public ToolRule withMaxRepeats(int repeatCount) {
        if (repeatCount < 1) {
            throw new IllegalArgumentException("max-repeats must be 1 or more, but is " + repeatCount);
        }
        return new ToolRule(pattern, quotas, cost, repeatCount);
    }

    boolean matchesName(String toolName) {
        return pattern.endsWith("*")
                ? toolName.regionMatches(0, pattern, 0, pattern.length() - 1)
                : toolName.equals(pattern);
    }

    /** Returns whether some name matches both rules. */
    boolean overlapsRule(ToolRule other) {
        return matchesName(other.pattern) || other.matchesName(pattern);
    }

    /** Ranks the rules that match one name: an exact name is above every pattern. */
    int getSpecificity() {
        return pattern.endsWith("*") ? pattern.length() : Integer.MAX_VALUE;
    }
}
