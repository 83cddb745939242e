package dev.agentquota.annotation;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Repeatable;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Limits the number of concurrent calls of a bean method. A call holds its slot until its work completes, which for a
 * future, a publisher or a coroutine is after the method has returned. Waiting and refusals work as for {@link
 * RateLimited}, and all other limits of the quota apply too.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.METHOD, ElementType.TYPE})
@Repeatable(ConcurrencyQuota.List.class)
public @interface ConcurrencyQuota {

    /** The default of {@link #value}, which means that the quota's limits are defined elsewhere. */
    int UNSET = Integer.MIN_VALUE;

    /**
     * The maximum number of concurrent calls: the quota's {@code per-key.concurrency} if {@link #key} is set, otherwise
     * its {@code total.concurrency}. 0 admits no calls.
     */
    int value() default UNSET;

    /** See {@link RateLimited#quota}. */
    String quota() default "";

    /** See {@link RateLimited#key}. */
    String key() default "";

    /** The call's costs. They count against limits such as {@code total.concurrency: 80 gb} for as long as it runs. */
    Cost[] cost() default {};

    /** See {@link RateLimited#maxWait}. */
    String maxWait() default "";

    /** See {@link RateLimited#fallback}. */
    String fallback() default "";

    /** Container for repeated annotations. */
    @Documented
    @Retention(RetentionPolicy.RUNTIME)
    @Target({ElementType.METHOD, ElementType.TYPE})
    @interface List {
        ConcurrencyQuota[] value();
    }
}
