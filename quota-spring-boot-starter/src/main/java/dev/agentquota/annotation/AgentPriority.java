package dev.agentquota.annotation;

import dev.agentquota.Caller;
import dev.agentquota.Priority;
import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Sets the caller for the quotas of this method and of all methods that it calls. It applies no limit itself.
 *
 * <p>Each attribute on a method overrides the same attribute on its class. An attribute that neither sets is inherited
 * from the enclosing {@link Caller}. All string attributes support {@code ${placeholders}}.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.METHOD, ElementType.TYPE})
public @interface AgentPriority {

    /**
     * The priority. An enclosing caller with a lower priority lowers it, unless it is {@code CRITICAL}. If omitted,
     * this annotation sets no priority; a call without any priority is {@code NORMAL}.
     */
    Priority value() default Priority.NORMAL;

    /**
     * A SpEL expression that evaluates to a {@link Priority} or its name, as an alternative to {@link #value}. A null
     * result sets no priority.
     */
    String expression() default "";

    /** The agent name, as plain text. */
    String agent() default "";

    /** A SpEL expression for the tenant. */
    String tenant() default "";

    /** A SpEL expression for the user within the tenant, which {@code key-by: user} uses as the key. */
    String user() default "";

    /** A SpEL expression for the tier, such as {@code #user.plan} or {@code 'pro'}. */
    String tier() default "";

    /** The maximum wait time for nested calls that do not set their own, such as {@code 5s}. */
    String maxWait() default "";
}
