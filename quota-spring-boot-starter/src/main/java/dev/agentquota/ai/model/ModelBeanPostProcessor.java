package dev.agentquota.ai.model;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import dev.agentquota.ai.model.ClientInstrumenter.ClientKind;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.internal.meter.ModelMeter;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import dev.agentquota.llm.internal.tool.ToolLimiterRegistry;
import java.lang.reflect.Modifier;
import java.lang.reflect.Proxy;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Stream;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;
import org.springframework.ai.chat.model.ChatModel;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.source.InvalidConfigurationPropertyValueException;
import org.springframework.core.env.Environment;
import org.springframework.util.ClassUtils;
import reactor.core.publisher.Hooks;

/** Meters each model bean when it is created, and fails startup for a billable one that cannot be metered under a money budget. */
public final class ModelBeanPostProcessor implements BeanPostProcessor, SmartInitializingSingleton {
    private static final Log LOG = LogFactory.getLog(ModelBeanPostProcessor.class);
    private static final String PROPAGATION_PROPERTY = "spring.reactor.context-propagation";

    private static final String UNMETERED_BEANS_PROPERTY = "agent-quota.ai.unmetered-beans";

    private static final boolean MODEL_LIBRARY_PRESENT = Stream.of(
                    "org.springframework.ai.model.Model", "dev.langchain4j.model.chat.ChatModel")
            .anyMatch(type -> ClassUtils.isPresent(type, ModelBeanPostProcessor.class.getClassLoader()));

    private final ObjectProvider<ModelQuotas> models;
    private final ConfigurableListableBeanFactory beanFactory;
    private final Environment environment;

    private final Set<String> processedBeanNames = ConcurrentHashMap.newKeySet();

    /** Why each billable bean is not metered, by bean name. They are checked once all quotas are defined. */
    private final Map<String, String> pendingFailures = new ConcurrentHashMap<>();

    private volatile boolean started;

    /** The default model name of each chat bean, by bean name. */
    private final Map<String, String> defaultModels = new ConcurrentHashMap<>();

    public ModelBeanPostProcessor(
            ObjectProvider<ModelQuotas> models, ConfigurableListableBeanFactory beanFactory, Environment environment) {
        this.models = models;
        this.beanFactory = beanFactory;
        this.environment = environment;
    }

    @Override
    public Object postProcessAfterInitialization(Object bean, String beanName) {
        if (!MODEL_LIBRARY_PRESENT) {
            return bean;
        }
        processedBeanNames.add(beanName);
        if (!ModelTypes.isModel(bean) || getMeter().hasNoQuotas()) {
            return bean;
        }
        Class<?> type = AopProxyUtils.ultimateTargetClass(bean);
        Set<String> interfaceNames = ModelTypes.getInterfaceNames(bean);
        if (ModelTypes.isMock(type)) {
            // A test needs the original mock to stub and verify it.
            return bean;
        }
        if (ModelTypes.isInProcess(type)) {
            LOG.info("Model bean '" + beanName + "' is not metered: it runs in this process");
        } else if (interfaceNames.contains(ModelTypes.SPRING_AI_CHAT_MODEL)
                || interfaceNames.contains(ModelTypes.SPRING_AI_EMBEDDING_MODEL)) {
            return ModelGate.hasGate(bean) ? bean : meterSpringAiModel(bean, beanName, type);
        } else {
            ModelTypes.unwrapModel(requireNonNullElse(AopProxyUtils.getSingletonTarget(bean), bean))
                    .forEach(model -> meterClients(model, beanName));
        }
        return bean;
    }

    private Object meterSpringAiModel(Object bean, String beanName, Class<?> type) {
        ModelGate gate = ModelGate.of(bean, getMeter());
        recordDefaultModel(beanName, type, gate.getDefaultModelName());
        boolean clientMetered = gate.admissionMode != ModelGate.AdmissionMode.ALL;
        if (clientMetered && !(bean instanceof ChatModel)) {
            return bean;
        }
        if (!clientMetered) {
            LOG.info("Model bean '" + beanName
                    + "' has no known HTTP client, so each call and its retries count as one request");
        }

        ToolLimiter toolLimiter = ToolLimiterRegistry.findLimiter(models.getObject());
        Class<?> beanClass = bean.getClass();
        boolean isGeneratedClass =
                Proxy.isProxyClass(beanClass) || beanClass.isSynthetic() || beanClass.isAnonymousClass();
        if (isGeneratedClass || canSubclass(beanClass)) {
            return ModelGateInterceptor.createProxy(bean, gate, toolLimiter, !isGeneratedClass);
        }
        AtomicBoolean reported = new AtomicBoolean();
        Runnable onUnproxiedAccess = () -> {
            if (reported.getAndSet(true)) {
                return;
            }
            if (clientMetered) {
                enableContextPropagation(beanName, "is final and is looked up by class or by name");
            } else {
                reportUnmetered(
                        beanName, type, "it is injected by its class, which is final. Inject it by its interface");
            }
        };
        if (beanFactory.containsBeanDefinition(beanName) && !beanFactory.isFactoryBean(beanName)) {
            return new FinalModelFactoryBean(
                    bean, ModelGateInterceptor.createProxy(bean, gate, toolLimiter, false), onUnproxiedAccess);
        }
        onUnproxiedAccess.run();
        return bean;
    }

    private static boolean canSubclass(Class<?> type) {
        return !Modifier.isFinal(type.getModifiers())
                && !type.isSealed()
                && Stream.of(type.getDeclaredConstructors())
                        .anyMatch(constructor -> !Modifier.isPrivate(constructor.getModifiers()));
    }

    /** If no gate can read a stream's caller from the Reactor context, Reactor must propagate it to the thread. */
    private void enableContextPropagation(String beanName, String reason) {
        if (!environment.containsProperty(PROPAGATION_PROPERTY) && !Hooks.isAutomaticContextPropagationEnabled()) {
            Hooks.enableAutomaticContextPropagation();
            LOG.info("Model bean '" + beanName + "' " + reason + ", so " + PROPAGATION_PROPERTY
                    + " was set to auto to propagate the caller to its streams");
        }
    }

    private void meterClients(Object model, String beanName) {
        Class<?> type = model.getClass();
        if (ModelTypes.isInProcess(type) || ModelTypes.isMock(type)) {
            return;
        }
        if (ClientInstrumenter.instrumentClients(model, getMeter()) == ClientKind.UNKNOWN) {
            reportUnmetered(
                    beanName,
                    type,
                    "not every HTTP client of " + type.getName()
                            + " is of a supported type. Put @RateLimited with a @Cost around its calls");
        } else if (ModelTypes.getInterfaceNames(model).stream().anyMatch(name -> name.startsWith("dev.langchain4j."))) {
            recordDefaultModel(beanName, type, LangChain4jModels.getDefaultModelName(model));
        }
    }

    private void recordDefaultModel(String beanName, Class<?> type, @Nullable String model) {
        if (model != null && !type.getName().contains(".ollama.")) {
            defaultModels.put(beanName, model);
        }
    }

    private void reportUnmetered(String beanName, Class<?> type, String reason) {
        List<String> allowedBeans = Binder.get(environment)
                .bind(UNMETERED_BEANS_PROPERTY, Bindable.listOf(String.class))
                .orElse(List.of());
        if (requireNonNull(allowedBeans).stream().map(String::strip).anyMatch(beanName::equals)) {
            return;
        }
        String message = "Model bean '" + beanName + "' is not metered: " + reason;
        LOG.warn(message);
        if (ModelTypes.isBillable(type)) {
            pendingFailures.put(beanName, message);
        }
        if (started) {
            failIfBudgetIsBypassed();
        }
    }

    private void failIfBudgetIsBypassed() {
        Map<String, String> failures = new TreeMap<>(pendingFailures);
        pendingFailures.keySet().removeAll(failures.keySet());
        if (!failures.isEmpty() && getMeter().hasMoneyBudget()) {
            throw new InvalidConfigurationPropertyValueException(
                    UNMETERED_BEANS_PROPERTY,
                    null,
                    String.join(". ", failures.values())
                            + ". Its requests would bypass a budget in usd. To allow that, add "
                            + String.join(", ", failures.keySet()) + " to " + UNMETERED_BEANS_PROPERTY + ".");
        }
    }

    /** Runs after all beans exist, because an annotation may define a quota. */
    @Override
    public void afterSingletonsInstantiated() {
        for (String beanName : beanFactory.getSingletonNames()) {
            Object bean = processedBeanNames.contains(beanName) ? null : beanFactory.getSingleton(beanName);
            if (bean != null) {
                meterInPlace(bean, beanName);
            }
        }
        started = true;
        failIfBudgetIsBypassed();
        defaultModels.forEach((beanName, model) -> {
            try {
                getMeter().checkPrice(model);
            } catch (IllegalArgumentException missingPrice) {
                throw new InvalidConfigurationPropertyValueException(
                        "agent-quota.ai.prices",
                        null,
                        missingPrice.getMessage() + " It is the default model of bean '" + beanName + "'.");
            }
        });
    }

    /**
     * Handles a bean that was registered as an instance or created before the post-processors, and so cannot be
     * proxied.
     */
    private void meterInPlace(Object bean, String beanName) {
        if (!postProcessAfterInitialization(bean, beanName).equals(bean)
                && ModelGate.of(bean, getMeter()).admissionMode == ModelGate.AdmissionMode.ALL) {
            reportUnmetered(
                    beanName,
                    bean.getClass(),
                    "Spring could not post-process it. Call it through a ChatClient from Boot's builder");
        }
    }

    private ModelMeter getMeter() {
        return ModelMeter.of(models.getObject());
    }
}
