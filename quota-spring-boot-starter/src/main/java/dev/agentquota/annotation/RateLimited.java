package dev.agentquota.annotation;

import dev.agentquota.QuotaExceededException;
import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Repeatable;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Admits calls of a bean method under all the limits of a quota. A call that exceeds the available capacity waits: it
 * blocks its thread or, if the method is asynchronous, waits without a thread. A refused call throws {@link
 * QuotaExceededException} or invokes its fallback.
 *
 * <p>On a class or an interface, it applies to each method that has no {@code @RateLimited} of its own. A call acquires
 * all its quotas atomically. All string attributes support {@code ${placeholders}}. Self-invocations are not limited.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.METHOD, ElementType.TYPE})
@Repeatable(RateLimited.List.class)
public @interface RateLimited {

    /**
     * Limits such as {@code 20/min, 200k tokens/min}: the quota's {@code per-key.rate} if {@link #key} is set,
     * otherwise its {@code total.rate}. Omit it for a quota that is defined elsewhere.
     */
    String value() default "";

    /**
     * The quota name. The default is the bean's class name and the method name in kebab case, or only the class name
     * for an annotation on a type.
     */
    String quota() default "";

    /**
     * A SpEL expression for the call's key, such as {@code #tenantId}. By default the quota's {@code key-by} selects
     * the key.
     */
    String key() default "";

    /** The cost of a call in each unit that the quota limits. By default a call costs one request. */
    Cost[] cost() default {};

    /**
     * The maximum wait time, such as {@code 5s}; {@code 0} refuses immediately. The default is the caller's value, then
     * the quota's, then 30 seconds (0 in a controller).
     */
    String maxWait() default "";

    /**
     * The name of a method of the same bean to invoke when this method is refused. It has the same parameters,
     * optionally followed by a {@link QuotaExceededException}, and may be private.
     */
    String fallback() default "";

    /** Container for repeated annotations. */
    @Documented
    @Retention(RetentionPolicy.RUNTIME)
    @Target({ElementType.METHOD, ElementType.TYPE})
    @interface List {
        RateLimited[] value();
    }
}
