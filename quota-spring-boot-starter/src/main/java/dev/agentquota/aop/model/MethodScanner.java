package dev.agentquota.aop.model;

import static java.util.Objects.requireNonNull;

import dev.agentquota.QuotaExceededException;
import dev.agentquota.Quotas;
import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.AgentRun;
import dev.agentquota.annotation.ConcurrencyQuota;
import dev.agentquota.annotation.RateLimited;
import java.lang.annotation.Annotation;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.function.BiFunction;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.springframework.aop.framework.Advised;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.beans.factory.InitializingBean;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.context.SmartLifecycle;
import org.springframework.core.DecoratingProxy;
import org.springframework.core.Ordered;
import org.springframework.core.annotation.MergedAnnotation;
import org.springframework.core.annotation.MergedAnnotations;
import org.springframework.core.annotation.MergedAnnotations.SearchStrategy;
import org.springframework.util.ReflectionUtils;

/** Finds the annotations and pointcut rules that apply to each method of a class. */
public final class MethodScanner {
    /** The container invokes the methods of these types itself, so class-level annotations do not apply to them. */
    private static final List<Class<?>> CALLBACK_TYPES = List.of(
            Object.class,
            AutoCloseable.class,
            InitializingBean.class,
            DisposableBean.class,
            SmartInitializingSingleton.class,
            SmartLifecycle.class,
            Ordered.class,
            Advised.class,
            DecoratingProxy.class);

    private static final List<String> CALLBACK_ANNOTATIONS = List.of(
            "jakarta.annotation.PostConstruct",
            "jakarta.annotation.PreDestroy",
            "org.springframework.beans.factory.annotation.Autowired",
            "org.springframework.web.bind.annotation.ExceptionHandler",
            "org.springframework.web.bind.annotation.InitBinder",
            "org.springframework.web.bind.annotation.ModelAttribute");

    private final Class<?> type;
    private final List<PointcutRule> rules;
    private final MergedAnnotations typeAnnotations;
    private final Set<Method> callbacks = new HashSet<>();

    private MethodScanner(Class<?> type, List<PointcutRule> rules) {
        this.type = type;
        this.rules = rules;
        this.typeAnnotations = MergedAnnotations.from(type, SearchStrategy.TYPE_HIERARCHY);
        CALLBACK_TYPES.stream()
                .filter(callback -> callback.isAssignableFrom(type))
                .forEach(callback -> callbacks.addAll(resolveImplementations(Stream.of(callback.getMethods()))));
    }

    public static List<MethodDeclaration> scanClass(Class<?> type, List<PointcutRule> rules) {
        if (Quotas.class.isAssignableFrom(type)) {
            return List.of();
        }
        List<PointcutRule> matchingRules =
                rules.stream().filter(rule -> rule.matches(type)).toList();
        boolean isFrameworkClass = type.getName().startsWith("org.springframework.")
                || type.getName().startsWith("java.");
        return isFrameworkClass && matchingRules.isEmpty()
                ? List.of()
                : new MethodScanner(type, matchingRules).findDeclarations();
    }

    /** Whether a class-level annotation would apply to the method. */
    public static boolean inheritsTypeAnnotations(Method method, Class<?> type) {
        MethodScanner scanner = new MethodScanner(type, List.of());
        return scanner.isEntryPoint(method) && !scanner.isFallback(method);
    }

    public static Object getSource(MergedAnnotation<?> annotation) {
        return requireNonNull(annotation.getSource());
    }

    private List<MethodDeclaration> findDeclarations() {
        Stream<Method> methods = Stream.concat(
                        Stream.of(ReflectionUtils.getAllDeclaredMethods(type)), Stream.of(type.getMethods()))
                .filter(ReflectionUtils.USER_DECLARED_METHODS::matches);
        return resolveImplementations(methods).stream()
                .map(this::createDeclaration)
                .filter(declaration -> !declaration.quotaReferences().isEmpty() || declaration.definesCaller())
                .toList();
    }

    private Set<Method> resolveImplementations(Stream<Method> methods) {
        return methods.map(method -> AopUtils.getMostSpecificMethod(method, type))
                .collect(Collectors.toCollection(LinkedHashSet::new));
    }

    private MethodDeclaration createDeclaration(Method method) {
        MergedAnnotations methodAnnotations = MergedAnnotations.from(method, SearchStrategy.TYPE_HIERARCHY);
        List<QuotaReference> references = new ArrayList<>();
        addReferences(references, method, methodAnnotations, RateLimited.class, QuotaReference::of);
        addReferences(references, method, methodAnnotations, ConcurrencyQuota.class, QuotaReference::of);
        if (!rules.isEmpty() && isEntryPoint(method)) {
            rules.stream()
                    .filter(rule -> rule.matches(method, type))
                    .forEach(rule -> references.add(rule.getQuotaReference()));
        }
        List<MergedAnnotation<AgentPriority>> priorityAnnotations =
                new ArrayList<>(selectNearest(methodAnnotations.stream(AgentPriority.class)));
        priorityAnnotations.addAll(findTypeAnnotations(method, AgentPriority.class));
        MergedAnnotation<AgentRun> runAnnotation = methodAnnotations.stream(AgentRun.class)
                .findFirst()
                .or(() -> findTypeAnnotations(method, AgentRun.class).stream().findFirst())
                .orElse(null);
        return new MethodDeclaration(type, method, references, priorityAnnotations, runAnnotation);
    }

    private <A extends Annotation> void addReferences(
            List<QuotaReference> references,
            Method method,
            MergedAnnotations methodAnnotations,
            Class<A> annotationType,
            BiFunction<A, Object, QuotaReference> referenceFactory) {
        List<MergedAnnotation<A>> methodLevel = selectNearest(methodAnnotations.stream(annotationType));
        for (MergedAnnotation<A> annotation :
                methodLevel.isEmpty() ? findTypeAnnotations(method, annotationType) : methodLevel) {
            references.add(referenceFactory.apply(annotation.synthesize(), getSource(annotation)));
        }
    }

    private <A extends Annotation> List<MergedAnnotation<A>> findTypeAnnotations(
            Method method, Class<A> annotationType) {
        return typeAnnotations.isPresent(annotationType) && isEntryPoint(method) && !isFallback(method)
                ? selectNearest(typeAnnotations.stream(annotationType)
                        .filter(annotation -> appliesToMethod((Class<?>) getSource(annotation), method)))
                : List.of();
    }

    /** An annotation on an interface applies only to that interface's methods, unless it is a marker interface. */
    private boolean appliesToMethod(Class<?> annotatedType, Method method) {
        Method[] methods = annotatedType.getMethods();
        return !annotatedType.isInterface()
                || methods.length == 0
                || resolveImplementations(Stream.of(methods)
                                .filter(candidate -> candidate.getName().equals(method.getName())))
                        .contains(method);
    }

    private boolean isEntryPoint(Method method) {
        int modifiers = method.getModifiers();
        return !Modifier.isStatic(modifiers)
                && !isCallback(method)
                && (Modifier.isPublic(modifiers) || ProxyReachability.isOverridable(method, type));
    }

    private boolean isCallback(Method method) {
        MergedAnnotations annotations = MergedAnnotations.from(method, SearchStrategy.TYPE_HIERARCHY);
        return callbacks.contains(method)
                || (CALLBACK_ANNOTATIONS.stream().anyMatch(annotations::isPresent)
                        && !annotations.isPresent("org.springframework.web.bind.annotation.RequestMapping"));
    }

    private boolean isFallback(Method method) {
        return Stream.of(RateLimited.class, ConcurrencyQuota.class, AgentRun.class)
                        .flatMap(typeAnnotations::stream)
                        .anyMatch(annotation -> annotation.getString("fallback").equals(method.getName()))
                || List.of(method.getParameterTypes()).contains(QuotaExceededException.class);
    }

    /** Returns the annotations of the nearest level in the hierarchy that has any. */
    private static <A extends Annotation> List<MergedAnnotation<A>> selectNearest(
            Stream<MergedAnnotation<A>> annotations) {
        List<MergedAnnotation<A>> annotationList = annotations.toList();
        return annotationList.stream()
                .filter(annotation ->
                        annotation.getAggregateIndex() == annotationList.get(0).getAggregateIndex())
                .toList();
    }
}
