package dev.agentquota.llm.tool;

import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.Quotas;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import dev.agentquota.llm.internal.tool.ToolRule;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/** Builds {@link ToolQuotas}. Not thread-safe. */
public final class ToolQuotasBuilder {
    /** The settings of the tools that match one name or pattern. */
    public static final class ToolSpec {
        private ToolRule rule;

        private ToolSpec(String pattern) {
            rule = ToolRule.of(pattern);
        }

        /** Sets the quotas that each call pays, all at once or none. */
        public ToolSpec quotas(String... quotaNames) {
            rule = rule.withQuotas(List.of(quotaNames));
            return this;
        }

        /**
         * Sets what a call costs beside its request, such as {@code 0.005 usd}.
         *
         * @throws IllegalArgumentException if {@code cost} is not an amount with its unit
         */
        public ToolSpec cost(String cost) {
            rule = rule.withCost(cost);
            return this;
        }

        /**
         * Skips a call once its arguments have given this many consecutive identical results in the run.
         *
         * @throws IllegalArgumentException if {@code maxRepeats} is less than 1
         */
        public ToolSpec maxRepeats(int maxRepeats) {
            rule = rule.withMaxRepeats(maxRepeats);
            return this;
        }
    }

    private final Quotas quotas;
    private final Map<String, ToolSpec> specsByPattern = new LinkedHashMap<>();

    ToolQuotasBuilder(Quotas quotas) {
        this.quotas = quotas;
    }

    /**
     * Configures the tools that match {@code pattern}: a name, which may end in {@code *}. A tool pays the quotas of
     * every matching pattern, and takes each other setting from the longest one that has it.
     *
     * @throws IllegalArgumentException if {@code pattern} is blank, or has a {@code *} before its end
     */
    public ToolQuotasBuilder tool(String pattern, Consumer<ToolSpec> settings) {
        settings.accept(specsByPattern.computeIfAbsent(pattern, ToolSpec::new));
        return this;
    }

    /**
     * Validates the settings and builds.
     *
     * @throws QuotaConfigurationException if a quota is unknown, or has per-key limits but no {@code key-by}
     * @throws IllegalArgumentException if a cost would count in none of its tool's quotas
     */
    public ToolQuotas build() {
        List<ToolRule> rules =
                specsByPattern.values().stream().map(spec -> spec.rule).toList();
        ToolLimiter limiter = new ToolLimiter(() -> quotas, rules, _ -> List.of(), _ -> {});
        rules.forEach(limiter::checkQuotas);
        rules.forEach(limiter::checkCost);
        return limiter;
    }
}
