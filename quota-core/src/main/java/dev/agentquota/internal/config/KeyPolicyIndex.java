package dev.agentquota.internal.config;

import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The policies of the keys that have a {@code keys} entry, with an incrementally maintained summary. Immutable. */
final class KeyPolicyIndex {
    static final KeyPolicyIndex NONE = new KeyPolicyIndex(new PersistentHashMap<>(), Map.of());

    /** The properties of a key's policy that affect the whole quota. */
    record PolicySummary(
            List<String> units, List<String> runUnits, boolean hasBudget, boolean hasCostBudget, boolean hasRunLimit) {
        static PolicySummary of(KeyPolicy policy) {
            return new PolicySummary(
                    getCostUnits(policy.limits()).toList(),
                    policy.runLimit().getUnits().toList(),
                    policy.limits().hasBudget(),
                    policy.limits().hasCostBudget(),
                    !policy.runLimit().isUnlimited());
        }
    }

    private final PersistentHashMap<String, KeyPolicy> policies;

    private final Map<PolicySummary, Integer> keyCountBySummary;

    private KeyPolicyIndex(
            PersistentHashMap<String, KeyPolicy> policies, Map<PolicySummary, Integer> keyCountBySummary) {
        this.policies = policies;
        this.keyCountBySummary = keyCountBySummary;
    }

    /** Returns the limited units other than requests. */
    static Stream<String> getCostUnits(LimitSet limits) {
        return limits.getEnforced().stream()
                .filter(limit -> !limit.isRequestBased())
                .map(Limit::getUnit);
    }

    @Nullable
    KeyPolicy findPolicy(String key) {
        return policies.get(key);
    }

    /** Returns a copy with {@code policy} for {@code key}, or without the key if {@code policy} is null. */
    KeyPolicyIndex withPolicy(String key, @Nullable KeyPolicy policy) {
        Map<PolicySummary, Integer> counts = new LinkedHashMap<>(keyCountBySummary);
        KeyPolicy previous = policies.get(key);
        if (previous != null) {
            counts.computeIfPresent(PolicySummary.of(previous), (_, keyCount) -> keyCount == 1 ? null : keyCount - 1);
        }
        if (policy != null) {
            counts.merge(PolicySummary.of(policy), 1, Integer::sum);
        }
        return new KeyPolicyIndex(policies.with(key, policy), counts);
    }

    Stream<PolicySummary> getSummaries() {
        return keyCountBySummary.keySet().stream();
    }
}
