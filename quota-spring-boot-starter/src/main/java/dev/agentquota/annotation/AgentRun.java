package dev.agentquota.annotation;

import dev.agentquota.Caller;
import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Starts a run for each call of the method. A run is one task of an agent, including all calls by the agent and its
 * sub-agents. A quota's {@code per-run} setting limits each run, and under overload started runs are scheduled before
 * new ones.
 *
 * <p>The run is propagated with the {@link Caller}. A method that is called within a run joins that run.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.METHOD, ElementType.TYPE})
public @interface AgentRun {

    /**
     * A SpEL expression for the run ID, such as {@code #task.id}. The same ID under the same tenant continues the run,
     * for up to one day after its last call. If it is omitted, or evaluates to null or blank, each call of the method
     * starts a new run.
     */
    String id() default "";

    /**
     * The method of the same bean that answers when a refusal ends this method, however deeply it is wrapped. It has the
     * same parameters, optionally followed by {@link dev.agentquota.QuotaExceededException}, and the same return type.
     * It runs within the run.
     */
    String fallback() default "";
}
