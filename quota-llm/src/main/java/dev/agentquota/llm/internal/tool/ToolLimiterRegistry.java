package dev.agentquota.llm.internal.tool;

import dev.agentquota.Scope;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * The limiters of the running application contexts, for a framework that loads its hook through {@code ServiceLoader}
 * and so cannot be given a bean. There is more than one only in tests.
 */
public final class ToolLimiterRegistry {
    private record Registration(ToolLimiter limiter, Predicate<Object> ownsModel) {}

    private static final List<Registration> REGISTRATIONS = new CopyOnWriteArrayList<>();

    private ToolLimiterRegistry() {}

    /** Registers {@code limiter} until the returned scope is closed. */
    public static Scope registerLimiter(ToolLimiter limiter, Predicate<Object> ownsModel) {
        Registration registration = new Registration(limiter, ownsModel);
        REGISTRATIONS.addFirst(registration);
        return () -> REGISTRATIONS.remove(registration);
    }

    /** Returns the limiter of the context that owns {@code model}, else that of the latest context, else null. */
    public static @Nullable ToolLimiter findLimiter(@Nullable Object model) {
        List<Registration> registrations = List.copyOf(REGISTRATIONS);
        return registrations.stream()
                .filter(registration -> model != null && registrations.size() > 1 && registration.ownsModel.test(model))
                .findFirst()
                .or(() -> registrations.stream().findFirst())
                .map(Registration::limiter)
                .orElse(null);
    }
}
