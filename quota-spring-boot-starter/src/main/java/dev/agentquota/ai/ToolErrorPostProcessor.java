package dev.agentquota.ai;

import dev.agentquota.llm.internal.meter.RefusalExceptions;
import org.springframework.ai.tool.execution.DefaultToolExecutionExceptionProcessor;
import org.springframework.ai.tool.execution.ToolExecutionExceptionProcessor;
import org.springframework.beans.factory.config.BeanPostProcessor;

/**
 * Ends a tool loop at a run limit for the tools that no advisor wraps: those referenced by name, or set in a model's
 * own options.
 */
final class ToolErrorPostProcessor implements BeanPostProcessor {
    @Override
    public Object postProcessAfterInitialization(Object bean, String beanName) {
        // An application's own processor class takes precedence, and may be injected by that class.
        if (!(bean instanceof DefaultToolExecutionExceptionProcessor defaultProcessor)) {
            return bean;
        }
        return (ToolExecutionExceptionProcessor) error -> {
            RefusalExceptions.throwIfRunLimitReached(error);
            return defaultProcessor.process(error);
        };
    }
}
