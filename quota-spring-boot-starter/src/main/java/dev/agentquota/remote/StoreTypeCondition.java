package dev.agentquota.remote;

import dev.agentquota.autoconfigure.QuotaProperties;
import java.util.Arrays;
import java.util.List;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.annotation.Condition;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.core.env.Environment;
import org.springframework.core.type.AnnotatedTypeMetadata;

/**
 * Matches if {@code agent-quota.store} is one of the given types. It uses Boot's binder, so that no accepted spelling
 * of a shared store silently leaves limits per node.
 */
public abstract class StoreTypeCondition implements Condition {
    private final List<QuotaProperties.Store> storeTypes;

    protected StoreTypeCondition(QuotaProperties.Store... storeTypes) {
        this.storeTypes = Arrays.asList(storeTypes);
    }

    /** Returns whether quotas are enabled and {@code agent-quota.store} is unset. */
    public static boolean isStoreUnset(Environment environment) {
        return isEnabled(environment) && bindStoreType(environment) == null;
    }

    private static boolean isEnabled(Environment environment) {
        return !Boolean.FALSE.equals(Binder.get(environment)
                .bind("agent-quota.enabled", Boolean.class)
                .orElse(true));
    }

    private static QuotaProperties.@Nullable Store bindStoreType(Environment environment) {
        return Binder.get(environment)
                .bind("agent-quota.store", QuotaProperties.Store.class)
                .orElse(null);
    }

    @Override
    public final boolean matches(ConditionContext context, AnnotatedTypeMetadata metadata) {
        return isEnabled(context.getEnvironment()) && storeTypes.contains(bindStoreType(context.getEnvironment()));
    }
}
