package dev.agentquota.aop.expression;

import dev.agentquota.Priority;
import dev.agentquota.aop.model.ReturnTypes;
import dev.agentquota.limit.LimitGrammar;
import java.security.Principal;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.OptionalDouble;
import java.util.OptionalInt;
import java.util.OptionalLong;
import org.jspecify.annotations.Nullable;
import org.springframework.util.ClassUtils;
import org.springframework.util.ObjectUtils;

/** Converts the result of an expression to a name, an amount or a priority. */
public final class ExpressionValueConverter {
    private static final ClassValue<Boolean> HAS_VALUE_TO_STRING = new ClassValue<>() {
        @Override
        protected Boolean computeValue(Class<?> type) {
            // The toString() of a Mono or a future shows its type or identity, never its value.
            return ClassUtils.getMethod(type, "toString").getDeclaringClass() != Object.class
                    && !ReturnTypes.isDeferred(type);
        }
    };

    private ExpressionValueConverter() {}

    /**
     * Converts to a key, tenant or tier. Rejects an object with an identity-based {@code toString()}, which would
     * produce a new key on every call.
     */
    public static @Nullable String toName(@Nullable Object value) {
        if (value == null || value instanceof String) {
            return (String) value;
        }
        if (value instanceof Optional<?> optional) {
            return toName(optional.orElse(null));
        }
        if (value instanceof Principal principal) {
            return principal.getName();
        }
        if (!HAS_VALUE_TO_STRING.get(value.getClass())) {
            throw new IllegalArgumentException("A " + value.getClass().getSimpleName()
                    + (ReturnTypes.isDeferred(value.getClass()) ? " has no value yet" : " has no toString() of its own")
                    + ", so it cannot be a key, a tenant or a tier. Use an id or a name");
        }
        return value.toString();
    }

    /** Converts to an amount, or to NaN if the value is absent. */
    public static double toAmount(@Nullable Object value) {
        if (value instanceof Number number) {
            return number.doubleValue();
        }
        if (value instanceof OptionalInt optional) {
            return optional.isPresent() ? optional.getAsInt() : Double.NaN;
        }
        if (value instanceof OptionalLong optional) {
            return optional.isPresent() ? (double) optional.getAsLong() : Double.NaN;
        }
        if (value instanceof OptionalDouble optional) {
            return optional.orElse(Double.NaN);
        }
        Object unwrapped = ObjectUtils.unwrapOptional(value);
        return unwrapped == null ? Double.NaN : LimitGrammar.parseAmount(unwrapped.toString());
    }

    public static @Nullable Priority toPriority(@Nullable Object value) {
        if (value instanceof Priority priority) {
            return priority;
        }
        String name = toName(value);
        if (name == null || name.isBlank()) {
            return null;
        }
        try {
            return Priority.valueOf(name.strip().toUpperCase(Locale.ROOT));
        } catch (IllegalArgumentException e) {
            throw new IllegalArgumentException(
                    "The expression of @AgentPriority must evaluate to one of " + List.of(Priority.values()), e);
        }
    }
}
