package dev.agentquota.annotation;

import java.lang.annotation.Documented;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/** The cost of a {@link RateLimited} call in one unit. Division in its expressions is never truncated. */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({})
public @interface Cost {

    /** The unit, as named in the quota's limits. */
    String unit() default "tokens";

    /**
     * A SpEL expression for the amount to reserve before the call. A null, negative or non-finite value fails the call
     * with an {@link IllegalArgumentException}.
     */
    String estimate();

    /**
     * A SpEL expression for the maximum cost of the call. A budget admits the call if its estimate fits, and then holds
     * this amount while the call runs. Other limits reserve the estimate, as budgets do if this is omitted.
     */
    String atMost() default "";

    /**
     * A SpEL expression for the actual usage of the call. It can also read {@code #result}: the return value, the value
     * of a future or a {@code Mono}, or the last stream element that yields a positive amount. The estimate is charged
     * if the expression is omitted, fails, or evaluates to null or a negative amount, and if the call fails or is
     * cancelled.
     */
    String actual() default "";
}
