package dev.agentquota.aop.plan;

import dev.agentquota.aop.expression.ExpressionCompiler;
import dev.agentquota.aop.intercept.CallerTemplate;
import dev.agentquota.aop.intercept.FallbackInvoker;
import dev.agentquota.aop.intercept.MethodQuotaBinding;
import dev.agentquota.aop.intercept.QuotaIntegrationProvider;
import dev.agentquota.aop.intercept.ReturnTypeAdapter;
import dev.agentquota.aop.intercept.ReturnTypeAdapters;
import dev.agentquota.aop.model.ExplicitPriorityReader;
import dev.agentquota.aop.model.MethodDeclaration;
import java.lang.reflect.Method;
import org.springframework.context.annotation.Bean;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.core.env.Environment;

/** Validates a method's declaration and precomputes everything that its invocations need. */
public final class MethodPlanner {
    private final Environment environment;
    private final ExpressionCompiler expressionCompiler;
    private final QuotaIntegrationProvider integrationProvider;
    private final ExplicitPriorityReader priorityReader = new ExplicitPriorityReader();

    public MethodPlanner(
            Environment environment,
            ExpressionCompiler expressionCompiler,
            QuotaIntegrationProvider integrationProvider) {
        this.environment = environment;
        this.expressionCompiler = expressionCompiler;
        this.integrationProvider = integrationProvider;
    }

    public MethodPlan createPlan(MethodDeclaration declaration) {
        if (AnnotatedElementUtils.hasAnnotation(declaration.method(), Bean.class)
                && declaration.quotaReferences().stream().anyMatch(reference -> reference.source() instanceof Method)) {
            throw declaration.createSetupException("a quota on a @Bean method does not limit the bean that it creates. "
                    + "Annotate the bean's class, or write a pointcut rule under agent-quota.rules");
        }
        try {
            return createPlan(declaration, new AttributeReader(declaration, environment, expressionCompiler));
        } catch (IllegalArgumentException e) {
            throw declaration.createSetupException(e.getMessage());
        }
    }

    private MethodPlan createPlan(MethodDeclaration declaration, AttributeReader attributeReader) {
        QuotaBindingPlanner bindingPlanner = new QuotaBindingPlanner(attributeReader);
        ReturnTypeAdapter adapter = ReturnTypeAdapters.of(declaration);
        MethodQuotaBinding binding =
                declaration.quotaReferences().isEmpty() ? null : bindingPlanner.createBinding(integrationProvider);
        Class<?> untrackableType = ReturnTypeAdapters.findUntrackableType(declaration, adapter);
        CallerTemplate callerTemplate = !declaration.definesCaller()
                ? null
                : new CallerPlanner(attributeReader, priorityReader).createCallerTemplate();
        FallbackInvoker fallbackInvoker = bindingPlanner.createFallbackInvoker();
        String runFallbackName = attributeReader.resolvePlaceholders(declaration.getRunFallbackName());
        return new MethodPlan(
                declaration,
                callerTemplate == null ? null : adapter.createCallerInterceptor(callerTemplate),
                runFallbackName.isEmpty()
                        ? null
                        : adapter.createFallbackInterceptor(FallbackInvoker.forRun(declaration, runFallbackName)),
                fallbackInvoker == null ? null : adapter.createFallbackInterceptor(fallbackInvoker),
                binding == null ? null : adapter.createAdmissionInterceptor(binding),
                bindingPlanner.getRequirements(),
                binding != null && untrackableType != null
                        ? () -> binding.checkNoConcurrencyLimit(untrackableType)
                        : () -> {});
    }
}
