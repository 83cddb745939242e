package dev.agentquota.aop;

import static java.util.Objects.requireNonNull;

import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.AgentRun;
import dev.agentquota.annotation.ConcurrencyQuota;
import dev.agentquota.annotation.Cost;
import dev.agentquota.annotation.RateLimited;
import dev.agentquota.aop.model.ExplicitPriorityReader;
import dev.agentquota.aop.model.MethodDeclaration;
import dev.agentquota.aop.model.MethodScanner;
import dev.agentquota.aop.model.PointcutRule;
import dev.agentquota.aop.model.QuotaReference;
import dev.agentquota.aop.proxy.CallerPropagation;
import java.lang.reflect.Method;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.springframework.aot.hint.BindingReflectionHintsRegistrar;
import org.springframework.aot.hint.ExecutableMode;
import org.springframework.aot.hint.MemberCategory;
import org.springframework.aot.hint.ReflectionHints;
import org.springframework.aot.hint.RuntimeHints;
import org.springframework.beans.factory.aot.BeanFactoryInitializationAotContribution;
import org.springframework.beans.factory.aot.BeanFactoryInitializationAotProcessor;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.context.properties.bind.BindableRuntimeHintsRegistrar;
import org.springframework.core.ResolvableType;
import org.springframework.core.annotation.MergedAnnotation;
import org.springframework.expression.spel.ast.SpelNodeImpl;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/**
 * Registers native-image hints for everything that annotated methods access by reflection: fallback methods and the
 * members that expressions read.
 */
final class NativeHints implements BeanFactoryInitializationAotProcessor {
    private static final Pattern BEAN_REFERENCE = Pattern.compile("@'?([\\w.$-]+?)'?\\??\\.");

    @Override
    public BeanFactoryInitializationAotContribution processAheadOfTime(ConfigurableListableBeanFactory beanFactory) {
        return (generationContext, code) -> registerHints(generationContext.getRuntimeHints(), beanFactory);
    }

    static void registerHints(RuntimeHints hints, ConfigurableListableBeanFactory beanFactory) {
        ReflectionHints reflection = hints.reflection();
        BindableRuntimeHintsRegistrar.forTypes(PointcutRule.RuleProperties.class)
                .registerHints(hints);
        reflection.registerField(requireNonNull(ReflectionUtils.findField(SpelNodeImpl.class, "children")));
        for (Class<?> executor : CallerPropagation.EXECUTOR_TYPES) {
            reflection.registerField(requireNonNull(ReflectionUtils.findField(executor, "taskDecorator")));
            registerPublicMethods(reflection, executor);
        }
        Stream.of(RateLimited.class, RateLimited.List.class, ConcurrencyQuota.class, ConcurrencyQuota.List.class)
                .forEach(type -> registerPublicMethods(reflection, type));
        Stream.of(
                        AgentPriority.class,
                        AgentRun.class,
                        Cost.class,
                        String.class,
                        Math.class,
                        Collection.class,
                        Map.class)
                .forEach(type -> registerPublicMethods(reflection, type));
        Stream.of(Integer.class, Long.class, Double.class, BigDecimal.class)
                .forEach(type -> registerPublicMethods(reflection, type));
        Stream.of(beanFactory.getBeanDefinitionNames())
                .flatMap(name -> Stream.ofNullable(beanFactory.getType(name, false)))
                .flatMap(type -> MethodScanner.scanClass(ClassUtils.getUserClass(type), List.of()).stream())
                .forEach(declaration -> registerMethodHints(hints, declaration, beanFactory));
    }

    private static void registerMethodHints(
            RuntimeHints hints, MethodDeclaration declaration, ConfigurableListableBeanFactory beanFactory) {
        ReflectionHints reflection = hints.reflection();
        Method method = declaration.method();
        List<String> expressions = new ArrayList<>();
        for (QuotaReference reference : declaration.quotaReferences()) {
            expressions.add(reference.key());
            reference
                    .costs()
                    .forEach(cost -> expressions.addAll(List.of(cost.estimate(), cost.atMost(), cost.actual())));
        }
        ReflectionUtils.doWithMethods(
                declaration.type(),
                fallback -> reflection.registerMethod(fallback, ExecutableMode.INVOKE),
                candidate -> candidate.getName().equals(declaration.getRunFallbackName())
                        || declaration.quotaReferences().stream()
                                .anyMatch(reference -> candidate.getName().equals(reference.fallback())));
        for (MergedAnnotation<AgentPriority> annotation : declaration.priorityAnnotations()) {
            Stream.of("expression", "tenant", "user", "tier")
                    .map(annotation::getString)
                    .forEach(expressions::add);
            hints.resources().registerType(ExplicitPriorityReader.getDeclaringClass(annotation));
        }
        if (declaration.runAnnotation() != null) {
            expressions.add(declaration.runAnnotation().getString("id"));
        }
        String expressionText = String.join(" ", expressions);
        if (expressionText.contains("#")) {
            List<ResolvableType> valueTypes = new ArrayList<>(List.of(ResolvableType.forMethodReturnType(method)));
            IntStream.range(0, method.getParameterCount())
                    .forEach(i -> valueTypes.add(ResolvableType.forMethodParameter(method, i)));
            for (ResolvableType valueType : valueTypes) {
                new BindingReflectionHintsRegistrar().registerReflectionHints(reflection, valueType.getType());
                registerPublicMethods(reflection, valueType.toClass());
                Stream.of(valueType.getGenerics())
                        .forEach(element -> registerPublicMethods(reflection, element.toClass()));
            }
        }
        BEAN_REFERENCE
                .matcher(expressionText)
                .results()
                .map(match -> match.group(1))
                .filter(beanFactory::containsBean)
                .flatMap(name -> Stream.ofNullable(beanFactory.getType(name, false)))
                .forEach(type -> registerPublicMethods(reflection, type));
    }

    private static void registerPublicMethods(ReflectionHints reflection, Class<?> type) {
        reflection.registerType(type, MemberCategory.INVOKE_PUBLIC_METHODS);
    }
}
