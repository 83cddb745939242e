package dev.agentquota.aop.model;

import dev.agentquota.Priority;
import dev.agentquota.annotation.AgentPriority;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.lang.classfile.AttributedElement;
import java.lang.classfile.Attributes;
import java.lang.classfile.ClassFile;
import java.lang.classfile.ClassModel;
import java.lang.invoke.MethodType;
import java.lang.reflect.Method;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;
import org.springframework.core.annotation.MergedAnnotation;
import org.springframework.util.ClassUtils;

/**
 * Distinguishes {@code @AgentPriority(value = NORMAL, agent = "a")}, which lowers a {@code HIGH} caller, from {@code
 * @AgentPriority(agent = "a")}, which does not. Reflection fills in default values, so this reads the class file.
 */
public final class ExplicitPriorityReader {
    private static final String ANNOTATION_DESCRIPTOR = AgentPriority.class.descriptorString();

    /**
     * For each class, the members whose annotation sets {@code value}: methods by name and descriptor, the class itself
     * as "".
     */
    private final Map<Class<?>, Set<String>> explicitMembersByClass = new ConcurrentHashMap<>();

    /** Returns the priority that the annotation sets explicitly, or null. */
    @Nullable
    public Priority getExplicitPriority(MergedAnnotation<AgentPriority> annotation) {
        Priority value = annotation.getEnum("value", Priority.class);
        String member = getAnnotatedElement(annotation) instanceof Method method
                ? method.getName()
                        + MethodType.methodType(method.getReturnType(), method.getParameterTypes())
                                .descriptorString()
                : "";
        return value != Priority.NORMAL
                        || explicitMembersByClass
                                .computeIfAbsent(
                                        getDeclaringClass(annotation), ExplicitPriorityReader::readExplicitMembers)
                                .contains(member)
                ? value
                : null;
    }

    /** Returns the class whose class file contains the annotation. */
    public static Class<?> getDeclaringClass(MergedAnnotation<AgentPriority> annotation) {
        Object element = getAnnotatedElement(annotation);
        return element instanceof Method method ? method.getDeclaringClass() : (Class<?>) element;
    }

    private static Object getAnnotatedElement(MergedAnnotation<AgentPriority> annotation) {
        MergedAnnotation<?> composed = annotation.getMetaSource();
        return composed == null ? MethodScanner.getSource(annotation) : composed.getType();
    }

    private static Set<String> readExplicitMembers(Class<?> type) {
        Set<String> explicitMembers = new HashSet<>();
        try (InputStream file = type.getResourceAsStream(ClassUtils.getClassFileName(type))) {
            if (file != null) {
                ClassModel model = ClassFile.of().parse(file.readAllBytes());
                if (setsPriority(model)) {
                    explicitMembers.add("");
                }
                model.methods().stream()
                        .filter(ExplicitPriorityReader::setsPriority)
                        .forEach(method ->
                                explicitMembers.add(method.methodName().stringValue()
                                        + method.methodType().stringValue()));
            }
            return explicitMembers;
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private static boolean setsPriority(AttributedElement member) {
        return member.findAttribute(Attributes.runtimeVisibleAnnotations()).stream()
                .flatMap(attribute -> attribute.annotations().stream())
                .filter(annotation -> annotation.className().equalsString(ANNOTATION_DESCRIPTOR))
                .flatMap(annotation -> annotation.elements().stream())
                .anyMatch(element -> element.name().equalsString("value"));
    }
}
