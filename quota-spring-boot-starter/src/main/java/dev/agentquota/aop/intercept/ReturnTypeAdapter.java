package dev.agentquota.aop.intercept;

import dev.agentquota.Scope;
import org.aopalliance.intercept.MethodInterceptor;

/** Creates the interceptors for one kind of return type. */
public interface ReturnTypeAdapter {

    /** Creates an interceptor that makes the method's caller current for the whole invocation. */
    default MethodInterceptor createCallerInterceptor(CallerTemplate callerTemplate) {
        if (callerTemplate.runId() != null) {
            return new RunInterceptor(callerTemplate);
        }
        return invocation -> {
            try (Scope scope =
                    callerTemplate.createCaller(invocation.getArguments()).enter()) {
                return invocation.proceed();
            }
        };
    }

    /** Creates an interceptor that invokes the fallback when the method itself is refused. */
    MethodInterceptor createFallbackInterceptor(FallbackInvoker fallbackInvoker);

    /**
     * Creates an interceptor that runs the method once it is admitted, and holds the permit until its work completes.
     */
    MethodInterceptor createAdmissionInterceptor(MethodQuotaBinding binding);
}
