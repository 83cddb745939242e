package dev.agentquota.autoconfigure;

import dev.agentquota.Quotas;
import dev.agentquota.spi.QuotaIntegration;
import java.util.Map;
import java.util.concurrent.Executor;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.context.ApplicationListener;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.event.ContextClosedEvent;
import org.springframework.core.Ordered;

/**
 * {@linkplain QuotaIntegration#startDraining Starts draining} as soon as the context starts to close, so that a graceful
 * shutdown does not wait for queued calls. The quotas are closed when their bean is destroyed.
 */
final class QuotaShutdownListener
        implements SmartInitializingSingleton, ApplicationListener<ContextClosedEvent>, Ordered {
    private final ConfigurableApplicationContext context;
    private volatile Map<String, Quotas> quotaBeans = Map.of();

    QuotaShutdownListener(ConfigurableApplicationContext context) {
        this.context = context;
    }

    /** Also instantiates the beans under lazy initialization, so that invalid settings still fail startup. */
    @Override
    public void afterSingletonsInstantiated() {
        quotaBeans = context.getBeansOfType(Quotas.class, false, false);
    }

    @Override
    public void onApplicationEvent(ContextClosedEvent event) {
        // The events of child contexts arrive here too.
        if (event.getApplicationContext().equals(context)) {
            quotaBeans.forEach((name, quotas) -> {
                if (quotas instanceof QuotaIntegration integration) {
                    integration.startDraining();
                }
                destroyAfterExecutors(name);
            });
        }
    }

    /** An executor that is set to await termination runs its tasks until its bean is destroyed. */
    private void destroyAfterExecutors(String quotasBeanName) {
        ConfigurableListableBeanFactory beanFactory = context.getBeanFactory();
        for (String executorName : beanFactory.getBeanNamesForType(Executor.class, false, false)) {
            beanFactory.registerDependentBean(quotasBeanName, executorName);
        }
    }

    @Override
    public boolean supportsAsyncExecution() {
        return false;
    }

    @Override
    public int getOrder() {
        return HIGHEST_PRECEDENCE;
    }
}
