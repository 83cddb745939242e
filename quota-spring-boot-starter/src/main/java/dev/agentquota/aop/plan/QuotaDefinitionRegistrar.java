package dev.agentquota.aop.plan;

import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.Quotas;
import dev.agentquota.aop.intercept.QuotaIntegrationProvider;
import dev.agentquota.aop.model.MethodDeclaration;
import dev.agentquota.aop.model.QuotaSetupException;
import dev.agentquota.spi.QuotaIntegration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.util.StringUtils;

/**
 * Registers with {@link Quotas} the limits that annotated methods define and the quotas that they require. Methods are
 * planned before the {@code Quotas} bean exists, and may use a quota that a later bean defines, so definitions are
 * deferred until that bean exists and checks until the end of startup.
 */
public final class QuotaDefinitionRegistrar implements QuotaIntegrationProvider {
    private static final Log LOG = LogFactory.getLog(QuotaDefinitionRegistrar.class);

    private final BeanFactory beanFactory;
    private final List<MethodPlan> pendingDefinitions = new ArrayList<>();
    private final List<MethodPlan> optionalDefinitions = new ArrayList<>();
    private final List<MethodPlan> pendingChecks = new ArrayList<>();
    private final Map<String, Class<?>> defaultNameOwners = new HashMap<>();
    private final Map<List<String>, MethodDeclaration> declarationsBySetting = new HashMap<>();

    /** The reason why a quota must not have a concurrency limit, by quota name. */
    private final Map<String, String> concurrencyForbiddenReasons = new ConcurrentHashMap<>();

    private volatile @Nullable QuotaIntegration integration;
    private boolean started;

    public QuotaDefinitionRegistrar(BeanFactory beanFactory) {
        this.beanFactory = beanFactory;
    }

    @Override
    public QuotaIntegration getIntegration() {
        QuotaIntegration current = integration;
        return current != null ? current : attachQuotas(beanFactory.getBean(Quotas.class));
    }

    public synchronized QuotaIntegration attachQuotas(Quotas bean) {
        QuotaIntegration attached = QuotaIntegration.of(bean);
        pendingDefinitions.forEach(plan -> defineQuotas(attached, plan));
        pendingDefinitions.clear();
        for (MethodPlan plan : optionalDefinitions) {
            try {
                defineQuotas(attached, plan);
            } catch (QuotaSetupException e) {
                LOG.debug("Test slice skips invalid definition at " + plan.declaration(), e);
            }
        }
        optionalDefinitions.clear();
        integration = attached;
        return attached;
    }

    public synchronized void addPlans(List<MethodPlan> plans) {
        QuotaIntegration current = integration;
        if (current == null) {
            pendingDefinitions.addAll(plans);
        } else {
            plans.forEach(plan -> defineQuotas(current, plan));
        }
        if (current != null && started) {
            plans.forEach(plan -> checkRequirements(current, plan));
        } else {
            pendingChecks.addAll(plans);
        }
    }

    /**
     * Adds methods that may never be called in this context. Their valid definitions are applied, and their
     * requirements are not checked.
     */
    public synchronized void addOptionalPlans(List<MethodPlan> plans) {
        if (integration == null) {
            optionalDefinitions.addAll(plans);
        }
    }

    public void completeStartup() {
        QuotaIntegration current = getIntegration();
        synchronized (this) {
            pendingChecks.forEach(plan -> checkRequirements(current, plan));
            pendingChecks.clear();
            current.checkDefinitions();
            started = true;
        }
    }

    @Override
    public void forbidConcurrencyLimit(String quota, MethodDeclaration declaration, Class<?> returnType) {
        String problem = "it returns a " + returnType.getName() + ", whose work outlives the method and cannot be "
                + "tracked, so a slot of quota '" + quota + "' would be released early. Declare it to return a "
                + "CompletableFuture, a Mono or a Flux, or acquire a Permit from Quotas and close it when the work ends";
        if (getIntegration().snapshot(quota).settings().entrySet().stream()
                .anyMatch(setting -> isConcurrencyLimit(setting.getKey(), setting.getValue()))) {
            throw declaration.createSetupException(problem);
        }
        if (concurrencyForbiddenReasons.putIfAbsent(quota, declaration + ": " + problem) == null) {
            LOG.warn("Quota '" + quota + "' can limit only rates. " + declaration + ": " + problem);
        }
    }

    public void checkOverride(String quota, String setting, String value) {
        String reason = concurrencyForbiddenReasons.get(quota);
        if (reason != null && isConcurrencyLimit(setting, value)) {
            throw new IllegalArgumentException("Quota '" + quota + "' cannot limit concurrency. " + reason);
        }
    }

    private static boolean isConcurrencyLimit(String setting, String value) {
        return StringUtils.endsWithIgnoreCase(setting.strip(), ".concurrency")
                && !value.strip().equalsIgnoreCase("unlimited");
    }

    private void defineQuotas(QuotaIntegration target, MethodPlan plan) {
        for (MethodPlan.QuotaRequirement requirement : plan.requirements()) {
            Class<?> existingOwner = requirement.defaultNameOwner() == null
                    ? null
                    : defaultNameOwners.putIfAbsent(requirement.quota(), requirement.defaultNameOwner());
            if (existingOwner != null && existingOwner != requirement.defaultNameOwner()) {
                throw plan.declaration()
                        .createSetupException("its quota's default name '" + requirement.quota() + "' is also used by "
                                + existingOwner.getName() + ". Set 'quota' on one of them, or on both to share it");
            }
            requirement.settings().forEach((path, value) -> {
                MethodDeclaration previousDeclaration =
                        declarationsBySetting.putIfAbsent(List.of(requirement.quota(), path), plan.declaration());
                try {
                    target.define(requirement.quota(), spec -> spec.set(path, value));
                } catch (QuotaConfigurationException e) {
                    String hint = previousDeclaration != null
                            ? " (also set at " + previousDeclaration + ")"
                            : value.matches("\\p{L}[\\w.-]*")
                                    ? ". To name a quota, write quota = \"" + value + "\""
                                    : "";
                    throw plan.declaration().createSetupException(e.getMessage() + hint);
                }
            });
        }
    }

    private static void checkRequirements(QuotaIntegration target, MethodPlan plan) {
        for (MethodPlan.QuotaRequirement requirement : plan.requirements()) {
            try {
                target.expectCalls(requirement.quota(), requirement.units(), requirement.keyed());
            } catch (QuotaConfigurationException e) {
                throw plan.declaration()
                        .createSetupException(e.getMessage()
                                + (target.names().contains(requirement.quota())
                                        ? ". In an annotation, set the key with 'key' and the cost with 'cost = @Cost(...)'"
                                        : ". Define it under agent-quota.quotas, or give the annotation a value"));
            }
        }
        plan.deferredCheck().run();
    }
}
