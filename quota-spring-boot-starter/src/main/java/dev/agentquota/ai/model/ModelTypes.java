package dev.agentquota.ai.model;

import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/** Classifies the models of Spring AI and LangChain4j by class name, because either library may be absent. */
final class ModelTypes {
    static final String SPRING_AI_CHAT_MODEL = "org.springframework.ai.chat.model.ChatModel";
    static final String SPRING_AI_EMBEDDING_MODEL = "org.springframework.ai.embedding.EmbeddingModel";

    private static final Pattern MODEL_INTERFACE = Pattern.compile(
            "org\\.springframework\\.ai\\.model\\.(?:Streaming)?Model|dev\\.langchain4j\\.model\\.[\\w.]+Model");

    private static final String CORE_PACKAGES =
            "(?:audio|chat|decision|embedding|image|language|model|moderation|scoring)\\.";

    /** The libraries' classes outside their core packages each belong to a provider. */
    private static final Pattern PROVIDER_CLASS = Pattern.compile(
            "(?:org\\.springframework\\.ai|dev\\.langchain4j\\.(?:community\\.)?model)\\.(?!" + CORE_PACKAGES + ").*");

    /** LangChain4j's routers and decorators. */
    private static final Pattern WRAPPER_CLASS =
            Pattern.compile("dev\\.langchain4j\\.(?:model\\." + CORE_PACKAGES + "|service\\.).*");

    private static final Pattern IN_PROCESS_CLASS = Pattern.compile(".*\\.(?:transformers|onnx|jlama|gpullama3)\\..*");
    private static final Pattern MOCK_CLASS = Pattern.compile(".*(?:MockitoMock|\\.mock\\.).*");
    private static final Pattern FREE_CLASS =
            Pattern.compile(".*(?:\\.(?:ollama|localai|xinference|postgresml)\\..*|ModerationModel)");

    private ModelTypes() {}

    static Set<String> getInterfaceNames(Object bean) {
        return ClassUtils.getAllInterfacesAsSet(bean).stream()
                .flatMap(ModelTypes::streamInterfaces)
                .map(Class::getName)
                .collect(Collectors.toSet());
    }

    private static Stream<Class<?>> streamInterfaces(Class<?> type) {
        return Stream.concat(Stream.of(type), Stream.of(type.getInterfaces()).flatMap(ModelTypes::streamInterfaces));
    }

    static boolean isModel(Object bean) {
        return getInterfaceNames(bean).stream().anyMatch(MODEL_INTERFACE.asMatchPredicate());
    }

    static boolean isInProcess(Class<?> type) {
        return IN_PROCESS_CLASS.matcher(type.getName()).matches();
    }

    static boolean isMock(Class<?> type) {
        return MOCK_CLASS.matcher(type.getName()).matches();
    }

    /** Returns whether {@code type} is or extends a library's model of a provider that bills. An application's own class is not known to. */
    static boolean isBillable(Class<?> type) {
        return Stream.<Class<?>>iterate(type, Objects::nonNull, Class::getSuperclass)
                .map(Class::getName)
                .anyMatch(name -> PROVIDER_CLASS.matcher(name).matches()
                        && !FREE_CLASS.matcher(name).matches());
    }

    /** Returns the models that one of LangChain4j's routers or decorators calls, or {@code model} itself if there are none. */
    static Collection<Object> unwrapModel(Object model) {
        Set<Object> visited = Collections.newSetFromMap(new IdentityHashMap<>());
        List<Object> delegates = new ArrayList<>();
        collectDelegates(model, visited, delegates);
        return delegates.isEmpty() ? List.of(model) : delegates;
    }

    private static void collectDelegates(@Nullable Object value, Set<Object> visited, List<Object> delegates) {
        if (value == null || !visited.add(value)) {
            return;
        }
        switch (value) {
            case Collection<?> elements -> elements.forEach(element -> collectDelegates(element, visited, delegates));
            case Map<?, ?> entries ->
                entries.values().forEach(element -> collectDelegates(element, visited, delegates));
            case Object _
            when WRAPPER_CLASS.matcher(value.getClass().getName()).matches() && !isInProcess(value.getClass()) ->
                ReflectionUtils.doWithFields(
                        value.getClass(),
                        field -> {
                            ReflectionUtils.makeAccessible(field);
                            collectDelegates(field.get(value), visited, delegates);
                        },
                        field -> !Modifier.isStatic(field.getModifiers())
                                && WRAPPER_CLASS
                                        .matcher(field.getDeclaringClass().getName())
                                        .matches());
            default -> {
                if (isModel(value)) {
                    delegates.add(value);
                }
            }
        }
    }
}
