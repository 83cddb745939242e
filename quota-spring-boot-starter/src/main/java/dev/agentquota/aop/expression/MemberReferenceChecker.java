package dev.agentquota.aop.expression;

import java.lang.reflect.Modifier;
import java.util.List;
import java.util.Optional;
import java.util.function.Function;
import java.util.stream.Stream;
import org.springframework.core.ResolvableType;
import org.springframework.expression.spel.SpelNode;
import org.springframework.expression.spel.ast.CompoundExpression;
import org.springframework.expression.spel.ast.MethodReference;
import org.springframework.expression.spel.ast.PropertyOrFieldReference;
import org.springframework.expression.spel.ast.VariableReference;
import org.springframework.util.StringUtils;

/** Detects properties and methods in an expression that do not exist on the declared type of a variable. */
final class MemberReferenceChecker {
    /** Types whose members SpEL resolves on the runtime value, the wrapped value or the represented class. */
    private static final List<Class<?>> OPAQUE_TYPES = List.of(Object.class, Optional.class, Class.class);

    private MemberReferenceChecker() {}

    static void checkMembers(SpelNode node, Function<String, ResolvableType> variableTypes) {
        if (node instanceof CompoundExpression && node.getChild(0) instanceof VariableReference variable) {
            ResolvableType type = variableTypes.apply(variable.toStringAST().substring(1));
            for (int i = 1; i < node.getChildCount() && isConcrete(type.toClass()); i++) {
                type = resolveStepType(type, node.getChild(i));
            }
        }
        for (int i = 0; i < node.getChildCount(); i++) {
            checkMembers(node.getChild(i), variableTypes);
        }
    }

    /** An instance of an interface or an abstract class may have more members than its declared type. */
    private static boolean isConcrete(Class<?> type) {
        return !Modifier.isAbstract(type.getModifiers()) && !OPAQUE_TYPES.contains(type);
    }

    private static ResolvableType resolveStepType(ResolvableType owner, SpelNode step) {
        Class<?> type = owner.toClass();
        if (step instanceof MethodReference method) {
            return resolveMemberType(
                    findReturnTypes(owner, List.of(method.getName()), step.getChildCount()), type, step);
        }
        if (step instanceof PropertyOrFieldReference property) {
            String name = property.getName();
            String capitalizedName = StringUtils.capitalize(name);
            Stream<ResolvableType> fields = Stream.of(type.getFields())
                    .filter(field -> field.getName().equals(name))
                    .map(field -> ResolvableType.forField(field, owner));
            List<String> getterNames =
                    List.of(name, "get" + capitalizedName, "is" + capitalizedName, "get" + name, "is" + name);
            return resolveMemberType(Stream.concat(findReturnTypes(owner, getterNames, 0), fields), type, step);
        }
        return ResolvableType.NONE;
    }

    /** Also matches the mangled names that Kotlin generates by adding a suffix. */
    private static Stream<ResolvableType> findReturnTypes(ResolvableType owner, List<String> names, int argumentCount) {
        return Stream.of(owner.toClass().getMethods())
                .filter(method -> method.getParameterCount() == argumentCount || method.isVarArgs())
                .filter(method -> names.contains(method.getName())
                        || names.contains(method.getName().split("[-$]", 2)[0]))
                .map(method -> ResolvableType.forType(method.getGenericReturnType(), owner));
    }

    /** Returns the member's type, or {@code NONE} if several members match. Throws if none matches. */
    private static ResolvableType resolveMemberType(Stream<ResolvableType> memberTypes, Class<?> owner, SpelNode step) {
        List<ResolvableType> matches = memberTypes.toList();
        if (matches.isEmpty()) {
            throw new IllegalArgumentException(owner.getSimpleName() + " has no public '" + step.toStringAST()
                    + "'. Correct the name, or read a property that only a subclass has as ['name']");
        }
        return matches.size() == 1 ? matches.get(0) : ResolvableType.NONE;
    }
}
