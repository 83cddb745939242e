package dev.agentquota.ai.tool;

import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.aop.QuotaMethodPostProcessor;
import dev.agentquota.aop.model.QuotaSetupException;
import dev.agentquota.aop.model.ToolAnnotations;
import dev.agentquota.autoconfigure.Refreshable;
import dev.agentquota.llm.internal.tool.ToolIdentity;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import dev.agentquota.llm.internal.tool.ToolLimiterRegistry;
import dev.agentquota.llm.internal.tool.ToolRule;
import dev.agentquota.llm.mcp.internal.McpToolAdapter;
import dev.agentquota.llm.mcp.internal.SyncServerCallers;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.beans.factory.support.RootBeanDefinition;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;
import org.springframework.util.function.SingletonSupplier;

/**
 * Owns the limiter that {@code agent-quota.tools} configures, and installs it in the beans that run or serve tools.
 *
 * <p>A pattern that matches no tool is logged as soon as the tools are likely to be known: at startup if they are all
 * declared by beans, and otherwise once a model has been given tools, or at shutdown.
 */
public final class ToolBeanPostProcessor
        implements BeanPostProcessor, SmartInitializingSingleton, DisposableBean, Refreshable {
    private static final ClassLoader CLASS_LOADER = ToolBeanPostProcessor.class.getClassLoader();
    private static final boolean HAS_MCP =
            ClassUtils.isPresent("io.modelcontextprotocol.server.McpServerFeatures", CLASS_LOADER);
    private static final boolean HAS_SPRING_AI =
            ClassUtils.isPresent("org.springframework.ai.tool.ToolCallback", CLASS_LOADER);

    /** The simple names of the types whose tools cannot be listed without a request. */
    private static final Pattern TOOL_SOURCE_TYPE =
            Pattern.compile("Mcp(?:Sync|Async)?Client|Tool(?:Callback)?Provider");

    private final ConfigurableListableBeanFactory beanFactory;
    private final ToolProperties properties;
    private final ToolLimiter limiter;
    private final Scope registration;
    private volatile boolean hasDeclaredTools;
    private volatile boolean hasUnlistedTools;
    private volatile boolean hasPendingRules;

    public ToolBeanPostProcessor(ConfigurableListableBeanFactory beanFactory, ConfigurableEnvironment environment) {
        this.beanFactory = beanFactory;
        properties = new ToolProperties(environment);
        boolean isEnabled = !Boolean.FALSE.equals(Binder.get(environment)
                .bind("agent-quota.enabled", Boolean.class)
                .orElse(true));
        limiter = new ToolLimiter(
                SingletonSupplier.of(() -> beanFactory.getBean(Quotas.class))::obtain,
                isEnabled ? properties.getRules() : List.of(),
                method -> beanFactory.getBean(QuotaMethodPostProcessor.class).getQuotaNames(method),
                ToolBeanPostProcessor::logUnmatchedPattern);
        registration = ToolLimiterRegistry.registerLimiter(
                limiter,
                bean -> Stream.of(beanFactory.getSingletonNames())
                        .anyMatch(name -> bean.equals(beanFactory.getSingleton(name))));
    }

    private static void logUnmatchedPattern(String pattern) {
        LogFactory.getLog(ToolBeanPostProcessor.class)
                .warn("agent-quota.tools[" + pattern + "] matches no tool that is known so far. Check its spelling "
                        + "and letter case. It still applies to a matching tool that appears later");
    }

    public ToolLimiter getLimiter() {
        return limiter;
    }

    @Override
    public Object postProcessAfterInitialization(Object bean, String beanName) {
        if (!limiter.hasRules()) {
            return bean;
        }
        if (bean instanceof List<?> elements) {
            elements.stream().filter(Objects::nonNull).forEach(this::recordTools);
            return HAS_MCP && elements.stream().anyMatch(ToolBeanPostProcessor::isServedTool)
                    ? elements.stream().map(this::limitServedTool).collect(Collectors.toCollection(ArrayList::new))
                    : bean;
        }
        recordTools(bean);
        if (HAS_MCP && bean.getClass().getName().startsWith("io.modelcontextprotocol.server.")) {
            SyncServerCallers.captureCallers(bean);
        }
        if (HAS_MCP && isServedTool(bean)) {
            return limitServedTool(bean);
        }
        return HAS_SPRING_AI ? SpringAiToolBeans.limitBean(limiter, bean, () -> findDeclaredType(beanName)) : bean;
    }

    private @Nullable Class<?> findDeclaredType(String beanName) {
        return beanFactory.containsBeanDefinition(beanName)
                        && beanFactory.getMergedBeanDefinition(beanName) instanceof RootBeanDefinition definition
                        && definition.getResolvedFactoryMethod() != null
                ? definition.getResolvedFactoryMethod().getReturnType()
                : null;
    }

    private static boolean isServedTool(Object bean) {
        return bean != null && McpToolAdapter.findToolName(bean) != null;
    }

    private Object limitServedTool(Object tool) {
        String name = McpToolAdapter.findToolName(tool);
        if (name == null) {
            return tool;
        }
        recordDeclaredTool(name);
        ToolIdentity identity = new ToolIdentity(
                name, null, beanFactory.getBean(QuotaMethodPostProcessor.class).findToolMethod(name));
        return McpToolAdapter.limitTool(limiter, identity, tool);
    }

    private void recordTools(Object bean) {
        if (!limiter.hasUnreportedRules()) {
            return;
        }
        List<String> callbackNames = HAS_SPRING_AI ? SpringAiToolBeans.listToolNames(bean) : List.of();
        callbackNames.forEach(this::recordDeclaredTool);
        Class<?> type = AopUtils.getTargetClass(bean);
        if (callbackNames.isEmpty()
                && Stream.concat(Stream.of(type), ClassUtils.getAllInterfacesForClassAsSet(type).stream())
                        .anyMatch(supertype -> TOOL_SOURCE_TYPE
                                .matcher(supertype.getSimpleName())
                                .matches())) {
            hasUnlistedTools = true;
        }
        if (!type.getName().startsWith("org.springframework.")
                && !type.getName().startsWith("java.")) {
            Stream.of(ReflectionUtils.getAllDeclaredMethods(type))
                    .flatMap(method -> Stream.ofNullable(ToolAnnotations.findToolName(method)))
                    .forEach(this::recordDeclaredTool);
        }
    }

    private void recordDeclaredTool(String name) {
        hasDeclaredTools = true;
        limiter.recordTool(ToolIdentity.of(name));
    }

    /** Runs once all beans exist, because an annotation may define a quota. */
    @Override
    public void afterSingletonsInstantiated() {
        if (limiter.hasRules()) {
            properties.checkRules(limiter);
        }
        if (hasDeclaredTools && !hasUnlistedTools) {
            limiter.reportUnmatchedPatterns();
        }
    }

    @Override
    public boolean supportsProperty(String property) {
        return property.startsWith("tools") && !hasPendingRules;
    }

    @Override
    public Runnable prepareRefresh(ConfigurableEnvironment environment) {
        ToolProperties newProperties = new ToolProperties(environment);
        return () -> applyProperties(newProperties);
    }

    /** The rules are validated only now, because the same refresh may have defined their quotas. */
    private void applyProperties(ToolProperties newProperties) {
        List<ToolRule> newRules = newProperties.getRules();
        hasPendingRules = !newRules.stream().allMatch(limiter::canApplyRule);
        if (hasPendingRules) {
            return;
        }
        try {
            newProperties.checkRules(limiter.withRules(newRules));
            limiter.replaceRules(newRules);
        } catch (QuotaSetupException e) {
            LogFactory.getLog(ToolBeanPostProcessor.class)
                    .error("Refresh of agent-quota.tools rejected; all tools keep their settings. " + e.getMessage());
        }
    }

    @Override
    public void destroy() {
        registration.close();
        limiter.reportUnmatchedPatterns();
    }
}
