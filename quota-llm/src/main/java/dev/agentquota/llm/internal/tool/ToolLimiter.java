package dev.agentquota.llm.internal.tool;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.agentquota.Caller;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.llm.tool.ToolQuotas;
import dev.agentquota.spi.QuotaDescriptor;
import dev.agentquota.spi.QuotaIntegration;
import java.lang.reflect.Method;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** The implementation of {@link ToolQuotas}. It merges the rules that match a tool into a {@link LimitedTool}. */
public final class ToolLimiter implements ToolQuotas {
    private static final int MAX_CACHED_TOOLS = 10_000;

    /** Given at 0 to a quota that limits any unit, so that an override can later limit these too. */
    private static final List<String> MODEL_UNITS =
            List.of("usd", "tokens", "input-tokens", "cached-input-tokens", "output-tokens");

    private record ResolvedTool(
            LimitedTool tool, List<ToolRule> rules, List<Map.Entry<String, QuotaDescriptor>> descriptors) {}

    private final Supplier<Quotas> quotasSupplier;

    /** From the most specific to the least. */
    private volatile List<ToolRule> rules;

    private final List<ToolRule> initialRules;

    private final Function<Method, Collection<String>> annotatedQuotas;
    private final Consumer<String> unmatchedPatternListener;
    private final Set<ToolRule> unmatchedRules = ConcurrentHashMap.newKeySet();
    private final AtomicBoolean unmatchedRulesReported = new AtomicBoolean();
    private final RepeatHistories repeatHistories = new RepeatHistories();
    private final Cache<ToolIdentity, ResolvedTool> tools = Caffeine.newBuilder()
            .maximumSize(MAX_CACHED_TOOLS)
            .executor(Runnable::run)
            .build();

    /**
     * @param quotasSupplier first called by a check or a tool call, so the quotas may be created after this limiter
     * @param annotatedQuotas gives the quotas that a tool's method pays through its annotations
     */
    public ToolLimiter(
            Supplier<Quotas> quotasSupplier,
            List<ToolRule> rules,
            Function<Method, Collection<String>> annotatedQuotas,
            Consumer<String> unmatchedPatternListener) {
        this.quotasSupplier = quotasSupplier;
        this.initialRules = sortBySpecificity(rules);
        this.rules = initialRules;
        this.annotatedQuotas = annotatedQuotas;
        this.unmatchedPatternListener = unmatchedPatternListener;
        unmatchedRules.addAll(rules);
    }

    private static List<ToolRule> sortBySpecificity(List<ToolRule> rules) {
        return rules.stream()
                .sorted(Comparator.comparingInt(ToolRule::getSpecificity).reversed())
                .toList();
    }

    public static ToolLimiter of(ToolQuotas toolQuotas) {
        if (toolQuotas instanceof ToolLimiter limiter) {
            return limiter;
        }
        throw new IllegalArgumentException(
                "The tool quotas are a " + toolQuotas.getClass().getName() + ". Build them with ToolQuotas.builder()");
    }

    /** Returns whether there were rules at the start. Only the tools that those match are intercepted. */
    public boolean hasRules() {
        return !initialRules.isEmpty();
    }

    /** Returns whether every tool that {@code rule} matches is intercepted, so that {@link #replaceRules} can apply it. */
    public boolean canApplyRule(ToolRule rule) {
        return initialRules.stream().anyMatch(initialRule -> initialRule.matchesName(rule.pattern()));
    }

    /** Returns a limiter with the same quotas and {@code otherRules}, for validating them. */
    public ToolLimiter withRules(List<ToolRule> otherRules) {
        return new ToolLimiter(quotasSupplier, otherRules, annotatedQuotas, unmatchedPatternListener);
    }

    /** Applies {@code newRules} to later calls. Repeat histories are kept. */
    public void replaceRules(List<ToolRule> newRules) {
        rules = sortBySpecificity(newRules);
    }

    public boolean hasRuleFor(ToolIdentity identity) {
        return initialRules.stream().anyMatch(identity::matchesRule);
    }

    @Override
    public <T extends @Nullable Object> T call(String toolName, String arguments, Supplier<T> body) {
        try {
            return getTool(ToolIdentity.of(toolName)).call(arguments, body, ToolResultReader.<T>forPlainValues());
        } catch (RuntimeException e) {
            throw Objects.requireNonNullElse(ToolErrors.findFinalAnswerSkip(Caller.current(), e), e);
        }
    }

    public LimitedTool getTool(ToolIdentity identity) {
        ResolvedTool resolved = tools.get(identity, this::createTool);
        if (!isCurrent(resolved)) {
            resolved = createTool(identity);
            tools.put(identity, resolved);
        }
        return resolved.tool;
    }

    /** The units that a call must pay change with a quota's settings, as when it leaves shadow mode. */
    @SuppressWarnings("ReferenceEquality") // the list is replaced at each change
    private boolean isCurrent(ResolvedTool resolved) {
        if (resolved.rules != rules) {
            return false;
        }
        for (Map.Entry<String, QuotaDescriptor> entry : resolved.descriptors) {
            if (!getQuotas().getDescriptor(entry.getKey()).equals(entry.getValue())) {
                return false;
            }
        }
        return true;
    }

    private ResolvedTool createTool(ToolIdentity identity) {
        List<ToolRule> currentRules = rules;
        List<ToolRule> matchingRules =
                currentRules.stream().filter(identity::matchesRule).toList();
        Set<String> quotaNames = new TreeSet<>();
        matchingRules.forEach(rule -> quotaNames.addAll(rule.quotas()));
        if (identity.method() != null) {
            quotaNames.removeAll(annotatedQuotas.apply(identity.method()));
        }
        List<Map.Entry<String, QuotaDescriptor>> descriptors = quotaNames.stream()
                .map(quota -> Map.entry(quota, getQuotas().getDescriptor(quota)))
                .toList();
        Map<String, Double> cost = findSetting(matchingRules, ToolRule::cost, Map.of());
        QuotaRequest request = quotaNames.stream()
                .map(quota -> createRequest(quota, cost))
                .reduce(QuotaRequest::and)
                .map(combined -> combined.tool(identity.name()))
                .orElse(null);
        Map<String, Double> allAmounts = new HashMap<>(cost);
        quotaNames.forEach(quota -> getDefaultUnits(quota).forEach(unit -> allAmounts.putIfAbsent(unit, 0.0)));
        return new ResolvedTool(
                new LimitedTool(
                        identity.name(),
                        getQuotas(),
                        request,
                        quotaNames,
                        allAmounts,
                        findSetting(matchingRules, ToolRule::maxRepeats, ToolRule.UNLIMITED_REPEATS),
                        repeatHistories),
                currentRules,
                descriptors);
    }

    private static <T> T findSetting(List<ToolRule> rules, Function<ToolRule, @Nullable T> setting, T defaultValue) {
        return rules.stream().map(setting).filter(Objects::nonNull).findFirst().orElse(defaultValue);
    }

    private QuotaRequest createRequest(String quota, Map<String, Double> cost) {
        Map<String, Double> amounts = new HashMap<>(cost);
        getDefaultUnits(quota).forEach(unit -> amounts.putIfAbsent(unit, 0.0));
        QuotaRequest request = QuotaRequest.of(quota);
        for (Map.Entry<String, Double> amount : amounts.entrySet()) {
            request = request.cost(amount.getKey(), amount.getValue());
        }
        return request;
    }

    /** Returns the units that a call pays at 0 unless its cost names them. */
    private Set<String> getDefaultUnits(String quota) {
        Set<String> units = new TreeSet<>(getQuotas().getDescriptor(quota).units());
        if (!units.isEmpty()) {
            units.addAll(MODEL_UNITS);
        }
        return units;
    }

    private QuotaIntegration getQuotas() {
        return QuotaIntegration.of(quotasSupplier.get());
    }

    /** Throws if a quota of {@code rule} is unknown, or has per-key limits but no {@code key-by}. */
    public void checkQuotas(ToolRule rule) {
        rule.quotas().forEach(quota -> getQuotas().expectCalls(quota, getDefaultUnits(quota), false));
    }

    /** Throws if no quota would count the cost of {@code rule}, which is how a misspelled unit shows. */
    public void checkCost(ToolRule rule) {
        if (rule.cost() == null) {
            return;
        }
        List<String> quotaNames = rules.stream()
                .filter(rule::overlapsRule)
                .flatMap(other -> other.quotas().stream())
                .distinct()
                .toList();
        if (quotaNames.isEmpty()) {
            throw new IllegalArgumentException(
                    "Tool '" + rule.pattern() + "' has a cost, but pays no quota. Name the budget in its quotas");
        }
        for (String unit : rule.cost().keySet()) {
            boolean isCounted = unit.equals("usd")
                    || unit.equals("requests")
                    || quotaNames.stream()
                            .anyMatch(quota -> getDefaultUnits(quota).contains(unit)
                                    || getQuotas().isInShadowMode(quota));
            if (!isCounted) {
                throw new IllegalArgumentException(
                        "Tool '%s' has a cost in '%s', but none of its quotas %s limits that unit. Correct the unit or add a limit in it. For a derived unit, give the cost in its base unit"
                                .formatted(rule.pattern(), unit, quotaNames));
            }
        }
    }

    public boolean hasUnreportedRules() {
        return !unmatchedRulesReported.get() && !unmatchedRules.isEmpty();
    }

    /** Records that a tool exists, so that the patterns which match it are not reported. */
    public void recordTool(ToolIdentity identity) {
        unmatchedRules.removeIf(identity::matchesRule);
    }

    /** Reports each pattern that matches no recorded tool. Only the first call has an effect. */
    public void reportUnmatchedPatterns() {
        if (!unmatchedRulesReported.getAndSet(true)) {
            unmatchedRules.stream().map(ToolRule::pattern).sorted().forEach(unmatchedPatternListener);
        }
    }
}
