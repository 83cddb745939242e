package dev.agentquota.aop.expression;

import org.jspecify.annotations.Nullable;

/** An expression over the arguments of an invocation and, for an actual cost, its result. */
@FunctionalInterface
public interface CompiledExpression {
    @Nullable
    Object evaluate(@Nullable Object[] arguments, @Nullable Object result);

    /** A literal, which allows the quota request to be built once. */
    record Constant(@Nullable Object value) implements CompiledExpression {
        @Override
        public @Nullable Object evaluate(@Nullable Object[] arguments, @Nullable Object result) {
            return value;
        }
    }
}
