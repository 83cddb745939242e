package dev.agentquota.aop.model;

import java.lang.reflect.Method;
import java.util.List;
import java.util.Objects;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import org.springframework.aop.aspectj.AspectJExpressionPointcut;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.core.env.Environment;

/** An entry of {@code agent-quota.rules} that selects methods with a pointcut. */
public final class PointcutRule {
    private final String propertyName;
    private final AspectJExpressionPointcut pointcut = new AspectJExpressionPointcut();
    private final QuotaReference quotaReference;
    private volatile boolean matched;

    public record RuleProperties(
            @Nullable String quota,
            @Nullable String path,
            @Nullable String pointcut,
            @Nullable String maxWait) {}

    private PointcutRule(String propertyName, RuleProperties ruleProperties, BeanFactory beanFactory) {
        this.propertyName = propertyName;
        if (ruleProperties.quota() == null || ruleProperties.quota().isBlank()) {
            throw createSetupException("'quota' is missing. Add 'quota: NAME'");
        }
        String maxWait = Objects.requireNonNullElse(ruleProperties.maxWait(), "");
        quotaReference = new QuotaReference(ruleProperties.quota(), "", "", "", List.of(), maxWait, "", this);
        pointcut.setBeanFactory(beanFactory);
        pointcut.setExpression(ruleProperties.pointcut());
        try {
            pointcut.getPointcutExpression();
        } catch (RuntimeException e) {
            throw createSetupException("cannot read the pointcut '" + ruleProperties.pointcut() + "': " + e.getMessage()
                    + ". Write one like 'execution(* com.example.SearchClient.*(..))'");
        }
    }

    /** Binds the rules directly, because beans are proxied before any properties bean can be created. */
    public static List<PointcutRule> readRules(Environment environment, BeanFactory beanFactory) {
        List<RuleProperties> entries = Binder.get(environment)
                .bind("agent-quota.rules", Bindable.listOf(RuleProperties.class))
                .orElseGet(List::of);
        return IntStream.range(0, entries.size())
                .filter(i -> entries.get(i).pointcut() != null)
                .mapToObj(i -> new PointcutRule("agent-quota.rules[" + i + "]", entries.get(i), beanFactory))
                .toList();
    }

    public QuotaReference getQuotaReference() {
        return quotaReference;
    }

    boolean matches(Class<?> type) {
        return pointcut.matches(type);
    }

    boolean matches(Method method, Class<?> type) {
        boolean matches = pointcut.matches(method, type);
        if (matches) {
            matched = true;
        }
        return matches;
    }

    public boolean hasMatched() {
        return matched;
    }

    public QuotaSetupException createSetupException(String problem) {
        return new QuotaSetupException(propertyName, problem);
    }

    @Override
    public String toString() {
        return propertyName;
    }
}
