package dev.agentquota.aop.intercept;

import dev.agentquota.aop.model.MethodDeclaration;
import dev.agentquota.spi.QuotaIntegration;

/** Gives interceptors lazy access to the application's quotas, which are created after the interceptors. */
public interface QuotaIntegrationProvider {
    QuotaIntegration getIntegration();

    /** Fails if the quota limits concurrency, and records that no override may add such a limit. */
    void forbidConcurrencyLimit(String quota, MethodDeclaration declaration, Class<?> returnType);
}
