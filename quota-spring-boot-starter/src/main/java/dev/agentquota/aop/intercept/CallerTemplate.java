package dev.agentquota.aop.intercept;

import dev.agentquota.Caller;
import dev.agentquota.aop.expression.CompiledExpression;
import dev.agentquota.aop.expression.ExpressionValueConverter;
import org.jspecify.annotations.Nullable;

/**
 * The caller attributes that a method's {@code @AgentPriority} and {@code @AgentRun} set.
 *
 * @param runId null if the method does not start a run
 */
public record CallerTemplate(
        Caller baseCaller,
        @Nullable CompiledExpression priority,
        @Nullable CompiledExpression tenant,
        @Nullable CompiledExpression user,
        @Nullable CompiledExpression tier,
        @Nullable CompiledExpression runId) {

    Caller createCaller(@Nullable Object[] arguments) {
        Caller caller = baseCaller;
        if (priority != null) {
            caller = caller.withPriority(ExpressionValueConverter.toPriority(priority.evaluate(arguments, null)));
        }
        if (tenant != null) {
            caller = caller.withTenant(ExpressionValueConverter.toName(tenant.evaluate(arguments, null)));
        }
        if (user != null) {
            caller = caller.withUser(ExpressionValueConverter.toName(user.evaluate(arguments, null)));
        }
        if (tier != null) {
            caller = caller.withTier(ExpressionValueConverter.toName(tier.evaluate(arguments, null)));
        }
        return runId == null
                ? caller
                : caller.withRun(ExpressionValueConverter.toName(runId.evaluate(arguments, null)))
                        .withRun();
    }
}
