package dev.agentquota.aop;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Quotas;
import dev.agentquota.aop.expression.ExpressionCompiler;
import dev.agentquota.aop.intercept.ReturnTypeAdapters;
import dev.agentquota.aop.model.MethodDeclaration;
import dev.agentquota.aop.model.MethodScanner;
import dev.agentquota.aop.model.PointcutRule;
import dev.agentquota.aop.model.ProxyReachability;
import dev.agentquota.aop.model.QuotaSetupException;
import dev.agentquota.aop.model.ToolAnnotations;
import dev.agentquota.aop.plan.MethodPlan;
import dev.agentquota.aop.plan.MethodPlanner;
import dev.agentquota.aop.plan.QuotaDefinitionRegistrar;
import dev.agentquota.aop.proxy.AdvisorChainInstaller;
import dev.agentquota.aop.selfcall.SelfCallChecker;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.Proxy;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.aopalliance.intercept.MethodInterceptor;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;
import org.springframework.aop.Advisor;
import org.springframework.aop.framework.Advised;
import org.springframework.aop.framework.AopInfrastructureBean;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.framework.autoproxy.ProxyCreationContext;
import org.springframework.aop.support.AopUtils;
import org.springframework.aop.support.StaticMethodMatcherPointcutAdvisor;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.beans.factory.config.SmartInstantiationAwareBeanPostProcessor;
import org.springframework.core.Ordered;
import org.springframework.core.env.Environment;
import org.springframework.util.ClassUtils;

/**
 * Installs quota interceptors on the bean methods that have annotations or match a pointcut rule.
 *
 * <p>A marker advisor makes Spring proxy such a bean as it would for any other aspect. This post-processor then
 * replaces the marker with the interceptors of each method.
 */
public final class QuotaMethodPostProcessor
        implements SmartInstantiationAwareBeanPostProcessor, SmartInitializingSingleton, Ordered {

    /**
     * A cache key: a class and, if rules must be matched, the bean name, because a pointcut may select beans by name.
     */
    private record BeanTypeKey(Class<?> type, @Nullable String beanName) {}

    private final ConfigurableListableBeanFactory beanFactory;
    private final List<PointcutRule> rules;
    private final QuotaDefinitionRegistrar registrar;
    private final MethodPlanner planner;
    private final Map<BeanTypeKey, List<MethodDeclaration>> declarations = new ConcurrentHashMap<>();
    private final Map<BeanTypeKey, List<MethodPlan>> plans = new ConcurrentHashMap<>();
    private final Set<String> earlyProxiedBeanNames = ConcurrentHashMap.newKeySet();
    private final Set<BeanTypeKey> selfCallCheckedTypes = ConcurrentHashMap.newKeySet();
    private final @Nullable TestSlice slice;
    private final Advisor markerAdvisor = new MarkerAdvisor();

    QuotaMethodPostProcessor(
            ConfigurableListableBeanFactory beanFactory, Environment environment, @Nullable TestSlice slice) {
        this.beanFactory = beanFactory;
        this.slice = slice;
        this.rules = PointcutRule.readRules(environment, beanFactory);
        this.registrar = new QuotaDefinitionRegistrar(beanFactory);
        this.planner = new MethodPlanner(
                environment,
                new ExpressionCompiler(
                        beanFactory,
                        slice == null ? beanFactory::containsBean : name -> true,
                        ReturnTypeAdapters::getResultType),
                registrar);
    }

    /** Returns the quota names that annotations reference, for the beans whose types are known. */
    public Set<String> getQuotaNames() {
        return planKnownTypes().stream()
                .flatMap(plan -> plan.requirements().stream())
                .map(MethodPlan.QuotaRequirement::quota)
                .collect(Collectors.toSet());
    }

    /** Returns the quotas that {@code method} pays when it is called through its bean's proxy. */
    public Set<String> getQuotaNames(Method method) {
        return plans.values().stream()
                .flatMap(List::stream)
                .filter(plan -> method.getDeclaringClass()
                                .isAssignableFrom(plan.declaration().type())
                        && ProxyReachability.resolvesTo(method, plan.declaration()))
                .flatMap(plan -> plan.requirements().stream())
                .map(MethodPlan.QuotaRequirement::quota)
                .collect(Collectors.toSet());
    }

    /** Returns the annotated bean method that implements the tool {@code toolName}, or null if there is none. */
    public @Nullable Method findToolMethod(String toolName) {
        return planKnownTypes().stream()
                .map(plan -> plan.declaration().method())
                .filter(method -> toolName.equals(ToolAnnotations.findToolName(method)))
                .findFirst()
                .orElse(null);
    }

    /** Defines the inline limits, including those of beans that are not yet instantiated. */
    public void defineQuotas(Quotas quotas) {
        planKnownTypes();
        registrar.attachQuotas(quotas);
    }

    /**
     * Throws {@link IllegalArgumentException} if the override sets a concurrency limit that some method cannot enforce.
     */
    public void checkOverride(String quota, String setting, String value) {
        registrar.checkOverride(quota, setting, value);
    }

    Advisor getMarkerAdvisor() {
        return markerAdvisor;
    }

    /** Runs immediately after the auto-proxy creator. */
    @Override
    public int getOrder() {
        return HIGHEST_PRECEDENCE + 1;
    }

    @Override
    public Object getEarlyBeanReference(Object bean, String name) {
        if (installAdvisors(bean, name)) {
            earlyProxiedBeanNames.add(name);
        }
        return bean;
    }

    @Override
    public Object postProcessAfterInitialization(Object bean, String name) {
        if (!installAdvisors(bean, name)
                && !earlyProxiedBeanNames.remove(name)
                && !(bean instanceof AopInfrastructureBean)) {
            failIfUnproxied(bean, "Spring does not proxy aspects and advisors. Move the method to an ordinary bean");
        }
        return bean;
    }

    private boolean installAdvisors(Object bean, String name) {
        if (!(bean instanceof Advised proxy) || !proxy.removeAdvisor(markerAdvisor)) {
            return false;
        }
        // A bean that is registered again under a second name already has its interceptors.
        if (!AdvisorChainInstaller.isInstalled(AopProxyUtils.getSingletonTarget(proxy))) {
            BeanTypeKey typeKey =
                    createTypeKey(requireNonNull(proxy.getTargetSource().getTargetClass()), name);
            List<MethodPlan> methodPlans = getPlans(typeKey);
            for (MethodPlan plan : methodPlans) {
                if (AopUtils.isJdkDynamicProxy(proxy)) {
                    ProxyReachability.checkInterfaceProxy(plan.declaration(), proxy.getProxiedInterfaces());
                } else {
                    ProxyReachability.checkSubclassProxy(plan.declaration());
                }
            }
            checkSelfCalls(typeKey, Set.of());
            AdvisorChainInstaller.installAdvisors(proxy, methodPlans);
        }
        return true;
    }

    @Override
    public void afterSingletonsInstantiated() {
        planKnownTypes();
        registrar.getIntegration();
        for (PointcutRule rule : rules) {
            checkRule(rule);
        }
        registrar.completeStartup();
        if (slice == null) {
            checkSelfCallsOfLazyBeans();
        }
        for (String name : beanFactory.getSingletonNames()) {
            Object bean = beanFactory.getSingleton(name);
            if (bean != null
                    && !AopUtils.isAopProxy(bean)
                    && !getDeclarations(createTypeKey(bean.getClass(), null)).isEmpty()
                    && isNeededByPostProcessor(name, new HashSet<>())) {
                failIfUnproxied(
                        bean,
                        "a BeanPostProcessor depends on the bean, so it was created before auto-proxying started. "
                                + "Inject it there with @Lazy or an ObjectProvider");
            }
        }
    }

    /**
     * A bean that is not yet instantiated cannot be matched against rules, so rule quotas are checked when it is
     * created.
     */
    private void checkSelfCallsOfLazyBeans() {
        Set<String> ruleQuotaNames = rules.stream()
                .map(rule -> rule.getQuotaReference().quota().strip())
                .collect(Collectors.toSet());
        streamKnownTypes(name -> !beanFactory.containsSingleton(name))
                .forEach(type -> checkSelfCalls(createTypeKey(type, null), ruleQuotaNames));
    }

    private void checkSelfCalls(BeanTypeKey typeKey, Set<String> excludedQuotas) {
        if (!selfCallCheckedTypes.contains(typeKey)) {
            SelfCallChecker.checkClass(
                    typeKey.type,
                    getPlans(typeKey).stream()
                            .flatMap(plan -> plan.requirements().stream())
                            .filter(requirement -> !excludedQuotas.contains(requirement.quota()))
                            .map(MethodPlan.QuotaRequirement::limitedMethod)
                            .toList());
            selfCallCheckedTypes.add(typeKey);
        }
    }

    private void checkRule(PointcutRule rule) {
        try {
            registrar
                    .getIntegration()
                    .expectCalls(rule.getQuotaReference().quota().strip(), Set.of(), false);
        } catch (IllegalArgumentException e) {
            throw rule.createSetupException(e.getMessage()
                    + ". The calls of a pointcut rule cost one request, and take their key " + "from the caller");
        }
        boolean matches = slice != null
                || rule.hasMatched()
                || Stream.of(beanFactory.getBeanDefinitionNames())
                        .filter(name -> !beanFactory.containsSingleton(name))
                        .flatMap(name -> Stream.ofNullable(beanFactory.getType(name, false)))
                        .flatMap(type -> MethodScanner.scanClass(type, List.of(rule)).stream())
                        .anyMatch(declaration -> declaration.quotaReferences().contains(rule.getQuotaReference()));
        if (!matches) {
            throw rule.createSetupException(
                    "its pointcut matches no method of any bean. Correct or remove the rule; for a lazy "
                            + "bean, declare the pointcut's class as the @Bean return type");
        }
    }

    private boolean isNeededByPostProcessor(String name, Set<String> visitedBeanNames) {
        return Stream.of(beanFactory.getDependentBeans(name))
                .filter(visitedBeanNames::add)
                .anyMatch(dependent -> (beanFactory.containsSingleton(dependent)
                                && beanFactory.getSingleton(dependent) instanceof BeanPostProcessor)
                        || isNeededByPostProcessor(dependent, visitedBeanNames));
    }

    private void failIfUnproxied(Object bean, String cause) {
        List<MethodDeclaration> beanDeclarations = getDeclarations(createTypeKey(bean.getClass(), null));
        if (!beanDeclarations.isEmpty() && !AdvisorChainInstaller.isInstalled(bean)) {
            throw beanDeclarations.get(0).createSetupException("the bean has no proxy: " + cause);
        }
    }

    /** Plans by declared type, so that lazy beans are also validated and define their quotas at startup. */
    private List<MethodPlan> planKnownTypes() {
        if (slice != null) {
            return planSlice(slice);
        }
        return streamKnownTypes(name -> true)
                .flatMap(type -> getPlans(createTypeKey(type, null)).stream())
                .toList();
    }

    /** In a test slice, mocks and excluded components also define quotas. Their setup errors are ignored here. */
    private List<MethodPlan> planSlice(TestSlice testSlice) {
        List<MethodPlan> methodPlans = new ArrayList<>();
        for (Class<?> type : Stream.concat(streamKnownTypes(name -> true), testSlice.components().stream())
                .distinct()
                .toList()) {
            try {
                getDeclarations(createTypeKey(type, null))
                        .forEach(declaration -> methodPlans.add(planner.createPlan(declaration)));
            } catch (QuotaSetupException e) {
                LogFactory.getLog(QuotaMethodPostProcessor.class)
                        .debug("Test slice skips invalid bean type " + type.getName(), e);
            }
        }
        registrar.addOptionalPlans(methodPlans);
        return methodPlans;
    }

    private Stream<Class<?>> streamKnownTypes(Predicate<String> nameFilter) {
        return Stream.of(beanFactory.getBeanDefinitionNames())
                .filter(name -> !beanFactory.getBeanDefinition(name).isAbstract() && nameFilter.test(name))
                .<Class<?>>flatMap(name -> Stream.ofNullable(resolveBeanType(name)))
                .filter(type -> !Modifier.isAbstract(type.getModifiers()) && !Proxy.isProxyClass(type));
    }

    /** A singleton without a proxy, such as a test mock, counts as the type of the bean definition that it replaces. */
    private @Nullable Class<?> resolveBeanType(String name) {
        return beanFactory.containsSingleton(name) && !AopUtils.isAopProxy(beanFactory.getSingleton(name))
                ? beanFactory.getMergedBeanDefinition(name).getResolvableType().resolve()
                : beanFactory.getType(name, false);
    }

    private BeanTypeKey createTypeKey(Class<?> type, @Nullable String beanName) {
        return new BeanTypeKey(ClassUtils.getUserClass(type), rules.isEmpty() ? null : beanName);
    }

    private List<MethodDeclaration> getDeclarations(BeanTypeKey typeKey) {
        List<MethodDeclaration> cached = declarations.get(typeKey);
        if (cached == null) {
            // Not in computeIfAbsent: matching a pointcut may create beans, which re-enter this method.
            cached = MethodScanner.scanClass(typeKey.type, typeKey.beanName == null ? List.of() : rules);
            cached.forEach(ProxyReachability::checkAnyProxy);
            declarations.put(typeKey, cached);
        }
        return cached;
    }

    private List<MethodPlan> getPlans(BeanTypeKey typeKey) {
        List<MethodPlan> cached = plans.get(typeKey);
        if (cached == null) {
            cached = getDeclarations(typeKey).stream().map(planner::createPlan).toList();
            registrar.addPlans(cached);
            plans.put(typeKey, cached);
        }
        return cached;
    }

    private final class MarkerAdvisor extends StaticMethodMatcherPointcutAdvisor {
        private static final long serialVersionUID = 1L;

        MarkerAdvisor() {
            super((MethodInterceptor) invocation -> {
                throw new IllegalStateException("The quotas of " + invocation.getMethod() + " are not in its proxy, "
                        + "which was not created by Spring's auto-proxy creator");
            });
            setClassFilter(
                    type -> !getDeclarations(createTypeKey(type, ProxyCreationContext.getCurrentProxiedBeanName()))
                            .isEmpty());
        }

        @Override
        public boolean matches(Method method, Class<?> targetClass) {
            return true;
        }
    }
}
