package dev.agentquota.aop.model;

import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.stream.Stream;
import org.springframework.aop.support.AopUtils;
import org.springframework.util.ClassUtils;

/** Checks that calls of a method pass through the bean's proxy. */
public final class ProxyReachability {
    private ProxyReachability() {}

    /** Rejects a method that neither a JDK proxy nor a subclass proxy can intercept. */
    public static void checkAnyProxy(MethodDeclaration declaration) {
        if (!isDeclaredByInterface(ClassUtils.getAllInterfacesForClass(declaration.type()), declaration)) {
            checkSubclassProxy(declaration);
        }
    }

    public static void checkSubclassProxy(MethodDeclaration declaration) {
        int modifiers = declaration.method().getModifiers();
        if (!isOverridable(declaration.method(), declaration.type())) {
            String blockingModifiers =
                    Modifier.toString(modifiers & (Modifier.PRIVATE | Modifier.STATIC | Modifier.FINAL));
            throw declaration.createSetupException("no proxy can intercept a method that is "
                    + (blockingModifiers.isEmpty() ? "package-private in another package" : blockingModifiers)
                    + ". Make it public, not static and not final (in Kotlin, open), and call it from another bean");
        }
        if (Modifier.isFinal(declaration.type().getModifiers())) {
            throw declaration.createSetupException(
                    "no proxy can extend a final class. Remove 'final' (in Kotlin, make the class open)");
        }
    }

    public static void checkInterfaceProxy(MethodDeclaration declaration, Class<?>[] interfaces) {
        if (!isDeclaredByInterface(interfaces, declaration)) {
            throw declaration.createSetupException(
                    "the bean has a JDK proxy, which intercepts only the methods of its interfaces. "
                            + "Declare the method in one, or set spring.aop.proxy-target-class=true");
        }
    }

    public static boolean isOverridable(Method method, Class<?> type) {
        int modifiers = method.getModifiers();
        return (modifiers & (Modifier.PRIVATE | Modifier.STATIC | Modifier.FINAL)) == 0
                && ((modifiers & (Modifier.PUBLIC | Modifier.PROTECTED)) != 0
                        || method.getDeclaringClass().getPackageName().equals(type.getPackageName()));
    }

    /** Whether invoking {@code invokedMethod} on the bean runs the method of {@code declaration}. */
    public static boolean resolvesTo(Method invokedMethod, MethodDeclaration declaration) {
        return invokedMethod.getName().equals(declaration.method().getName())
                && AopUtils.getMostSpecificMethod(invokedMethod, declaration.type())
                        .equals(declaration.method());
    }

    private static boolean isDeclaredByInterface(Class<?>[] interfaces, MethodDeclaration declaration) {
        return Stream.of(interfaces)
                .flatMap(interfaceType -> Stream.of(interfaceType.getMethods()))
                .anyMatch(method -> resolvesTo(method, declaration));
    }
}
