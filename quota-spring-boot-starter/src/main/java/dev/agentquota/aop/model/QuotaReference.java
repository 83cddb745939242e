package dev.agentquota.aop.model;

import dev.agentquota.annotation.ConcurrencyQuota;
import dev.agentquota.annotation.Cost;
import dev.agentquota.annotation.RateLimited;
import java.util.List;

/**
 * The unresolved attributes with which one annotation or rule references a quota. An omitted attribute is empty.
 *
 * @param setting the setting that {@code limit} defines: {@code rate} or {@code concurrency}
 * @param source the annotated method or type, or the rule
 */
public record QuotaReference(
        String quota,
        String setting,
        String limit,
        String key,
        List<Cost> costs,
        String maxWait,
        String fallback,
        Object source) {

    static QuotaReference of(RateLimited annotation, Object source) {
        return new QuotaReference(
                annotation.quota(),
                "rate",
                annotation.value(),
                annotation.key(),
                List.of(annotation.cost()),
                annotation.maxWait(),
                annotation.fallback(),
                source);
    }

    static QuotaReference of(ConcurrencyQuota annotation, Object source) {
        String limit = annotation.value() == ConcurrencyQuota.UNSET ? "" : Integer.toString(annotation.value());
        return new QuotaReference(
                annotation.quota(),
                "concurrency",
                limit,
                annotation.key(),
                List.of(annotation.cost()),
                annotation.maxWait(),
                annotation.fallback(),
                source);
    }
}
