package dev.agentquota;

import org.jspecify.annotations.Nullable;

/**
 * Published when spend reaches one of a quota's {@code alert-at} thresholds. Only one node of a cluster publishes it.
 *
 * @param id is the same whenever the delivery of this alert is retried
 * @param key null for the total
 * @param threshold the fraction of the budget plus credit, such as 0.8
 */
public record BudgetAlertEvent(
        String id, String quota, @Nullable String key, double threshold, Balance balance) {}
