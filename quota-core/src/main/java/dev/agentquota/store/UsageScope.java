package dev.agentquota.store;

import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A namespace of usage within a quota: its total, its keys, or an adaptation's scaled limits. Two scopes identify the
 * same state if their quota and name are equal; the other fields are the quota's current settings.
 */
public final class UsageScope {
    /** How a shared store decides claims while it is unreachable. */
    public enum FailurePolicy {
        LOCAL,
        DENY,
        ALLOW
    }

    /**
     * The settings that apply to all scopes of a quota.
     *
     * @param failurePolicy null for the {@linkplain ClaimItem#getFailurePolicy default}
     * @param tiers all tiers that its keys may have, including the empty one
     * @param alertThreshold the fraction of a budget above which the host is notified of spend; infinite for never
     */
    public record QuotaRules(
            int maxKeys,
            String shard,
            @Nullable FailurePolicy failurePolicy,
            long agingMicros,
            List<String> tiers,
            double alertThreshold) {}

    private final String quota;
    private final String name;
    private final String tier;
    private final QuotaRules rules;
    private @Nullable Object attachment;

    public UsageScope(String quota, String name, String tier, QuotaRules rules) {
        this.quota = quota;
        this.name = name;
        this.tier = tier;
        this.rules = rules;
    }

    /** Creates a scope of a quota that has one tier and no alerts. */
    public UsageScope(
            String quota,
            String name,
            String tier,
            int maxKeys,
            String shard,
            FailurePolicy failurePolicy,
            long agingMicros) {
        this(
                quota,
                name,
                tier,
                new QuotaRules(maxKeys, shard, failurePolicy, agingMicros, List.of(tier), Double.POSITIVE_INFINITY));
    }

    public QuotaRules getRules() {
        return rules;
    }

    public String getQuota() {
        return quota;
    }

    /** Returns a short name of letters and dashes, such as {@code total} or {@code keys}. */
    public String getName() {
        return name;
    }

    /** Returns a scope of the same quota with another name and tier. */
    public UsageScope withNameAndTier(String otherName, String otherTier) {
        return new UsageScope(quota, otherName, otherTier, rules);
    }

    /** Returns the tier of the keys that use this scope, or empty. A key keeps its usage when its tier changes. */
    public String getTier() {
        return tier;
    }

    /** Returns the maximum number of keys with non-empty state in one tier. */
    public int getMaxKeys() {
        return rules.maxKeys;
    }

    /** Returns the group of quotas that one call may span; empty by default. */
    public String getShard() {
        return rules.shard;
    }

    /** Returns the wait after which a call is promoted by one urgency level. */
    public long getAgingMicros() {
        return rules.agingMicros;
    }

    /**
     * Returns the object that a store has cached here to avoid a lookup. Not synchronized: it must be safe to publish
     * through a data race.
     */
    public @Nullable Object getAttachment() {
        return attachment;
    }

    public void setAttachment(Object attachment) {
        this.attachment = attachment;
    }
}
