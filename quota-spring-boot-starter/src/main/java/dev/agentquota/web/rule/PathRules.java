package dev.agentquota.web.rule;

import dev.agentquota.Quotas;
import dev.agentquota.autoconfigure.QuotaProperties;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.http.server.PathContainer;
import org.springframework.web.util.pattern.PathPattern;
import org.springframework.web.util.pattern.PathPatternParser;

/** The application's path rules, most specific first. */
public final class PathRules implements SmartInitializingSingleton {
    private final List<PathRule> rules = new ArrayList<>();
    private final Quotas quotas;
    private final boolean hasCallerResolver;

    public PathRules(QuotaProperties properties, PathPatternParser parser, Quotas quotas, boolean hasCallerResolver) {
        this.quotas = quotas;
        this.hasCallerResolver = hasCallerResolver;
        for (int i = 0; properties.enabled() && i < properties.rules().size(); i++) {
            if (properties.rules().get(i).path() != null) {
                addRule(PathRule.parse(i, properties.rules().get(i), parser, quotas));
            }
        }
        rules.sort(Comparator.comparing(PathRule::path, PathPattern.SPECIFICITY_COMPARATOR));
    }

    private void addRule(PathRule rule) {
        for (PathRule other : rules) {
            if (other.quota().equals(rule.quota()) && other.path().equals(rule.path())) {
                throw PathRule.createPropertyException(
                        rule.property() + ".quota",
                        rule.quota(),
                        other.property() + " has the same quota and path. For two kinds of key, define two quotas");
            }
        }
        rules.add(rule);
    }

    /** Validates after all singletons exist, because an annotation on any bean may define a rule's quota. */
    @Override
    public void afterSingletonsInstantiated() {
        rules.forEach(rule -> rule.checkQuota(quotas));
    }

    /** Whether there is neither a rule nor a caller resolver, so that requests need no processing. */
    public boolean isInactive() {
        return rules.isEmpty() && !hasCallerResolver;
    }

    /** Returns the most specific matching rule of each quota, excluding the quotas of {@code appliedRules}. */
    public List<PathRule> findMatchingRules(PathContainer path, List<PathRule> appliedRules) {
        List<PathRule> matchedRules = new ArrayList<>(2);
        for (PathRule rule : rules) {
            if (rule.path().matches(path) && isQuotaAbsent(rule, matchedRules) && isQuotaAbsent(rule, appliedRules)) {
                matchedRules.add(rule);
            }
        }
        return matchedRules;
    }

    private static boolean isQuotaAbsent(PathRule rule, List<PathRule> rules) {
        for (PathRule other : rules) {
            if (other.quota().equals(rule.quota())) {
                return false;
            }
        }
        return true;
    }
}
