package dev.agentquota.aop.intercept;

import dev.agentquota.Caller;
import dev.agentquota.Scope;
import dev.agentquota.aop.model.ReturnTypes;
import dev.agentquota.spi.CallerContext;
import io.micrometer.context.ContextSnapshot;
import io.micrometer.context.ContextSnapshotFactory;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import org.slf4j.MDC;
import org.springframework.security.core.context.SecurityContext;
import org.springframework.security.core.context.SecurityContextHolder;

/** The thread-local context of the calling thread, captured for a method body that runs later or on another thread. */
@FunctionalInterface
interface ThreadContextSnapshot {
    ThreadContextSnapshot NONE = () -> () -> {};

    boolean SLF4J_PRESENT = ReturnTypes.isClassPresent("org.slf4j.MDC");
    boolean SECURITY_PRESENT =
            ReturnTypes.isClassPresent("org.springframework.security.core.context.SecurityContextHolder");
    boolean MICROMETER_PRESENT = ReturnTypes.isClassPresent("io.micrometer.context.ContextSnapshotFactory");

    Scope restore();

    /** Captures the MDC and the security context if they are not empty. Cheap enough for every call. */
    static ThreadContextSnapshot capture() {
        return (SLF4J_PRESENT ? MdcSupport.capture(false) : NONE)
                .andThen(SECURITY_PRESENT ? SecuritySupport.capture(false) : NONE);
    }

    /**
     * For a call that waits: captures the MDC and the security context even if empty, the caller, and all context that
     * Micrometer propagates.
     */
    static ThreadContextSnapshot captureAll() {
        Caller caller = CallerContext.capture();
        return (MICROMETER_PRESENT ? MicrometerSupport.capture() : NONE)
                .andThen(SLF4J_PRESENT ? MdcSupport.capture(true) : NONE)
                .andThen(SECURITY_PRESENT ? SecuritySupport.capture(true) : NONE)
                .andThen(caller::restore);
    }

    @SuppressWarnings("ReferenceEquality") // compares identity
    private ThreadContextSnapshot andThen(ThreadContextSnapshot next) {
        if (this == NONE || next == NONE) {
            return this == NONE ? next : this;
        }
        return () -> {
            Scope outer = restore();
            Scope inner = next.restore();
            return () -> {
                try (outer) {
                    inner.close();
                }
            };
        };
    }

    /** Loaded only if SLF4J is on the class path. */
    final class MdcSupport {
        private MdcSupport() {}

        static ThreadContextSnapshot capture(boolean includeEmpty) {
            Map<String, String> entries = MDC.getCopyOfContextMap();
            if (!includeEmpty && (entries == null || entries.isEmpty())) {
                return NONE;
            }
            return () -> {
                Map<String, String> previous = MDC.getCopyOfContextMap();
                setMdc(entries);
                return () -> setMdc(previous);
            };
        }

        private static void setMdc(@Nullable Map<String, String> entries) {
            if (entries == null) {
                MDC.clear();
            } else {
                MDC.setContextMap(entries);
            }
        }
    }

    /** Loaded only if Spring Security is on the class path. */
    final class SecuritySupport {
        private SecuritySupport() {}

        static ThreadContextSnapshot capture(boolean includeEmpty) {
            SecurityContext context = SecurityContextHolder.getContext();
            if (!includeEmpty && context.getAuthentication() == null) {
                return NONE;
            }
            return () -> {
                SecurityContext previous = SecurityContextHolder.getContext();
                SecurityContextHolder.setContext(context);
                return () -> SecurityContextHolder.setContext(previous);
            };
        }
    }

    /** Loaded only if Micrometer's context-propagation is on the class path. */
    final class MicrometerSupport {
        private static final ContextSnapshotFactory SNAPSHOT_FACTORY =
                ContextSnapshotFactory.builder().build();

        private MicrometerSupport() {}

        static ThreadContextSnapshot capture() {
            ContextSnapshot snapshot = SNAPSHOT_FACTORY.captureAll();
            return () -> snapshot.setThreadLocals()::close;
        }
    }
}
