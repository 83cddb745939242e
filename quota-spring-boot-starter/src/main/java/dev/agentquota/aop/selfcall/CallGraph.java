package dev.agentquota.aop.selfcall;

import dev.agentquota.aop.model.ProxyReachability;
import dev.agentquota.aop.selfcall.MethodBytecode.CallInstruction;
import java.lang.invoke.MethodType;
import java.lang.reflect.Executable;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.Collection;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * Finds the methods that an object's code invokes on {@code this}. It tracks {@code this} through the class and its
 * supertypes, including helper methods, lambdas, anonymous classes and compiler-generated code such as bridge methods
 * and Kotlin's static {@code $default} and {@code $suspendImpl}.
 */
final class CallGraph {
    /** A call on {@code this}, with the class and the line that contain it. */
    record CallSite(Method callee, String owner, int line) {}

    /**
     * A method to analyze, with the argument slots that hold the bean and whether the bean is its enclosing instance.
     */
    private record MethodEntry(String owner, String signature, BitSet beanSlots, boolean outerIsBean) {}

    private final Class<?> type;
    private final Map<String, Class<?>> hierarchy = new HashMap<>();
    private final Map<Class<?>, Map<String, Method>> methodsByClass = new HashMap<>();
    private final Map<String, ClassBytecode> bytecodeByClassName = new HashMap<>();
    private final Map<MethodEntry, List<CallInstruction>> callsByEntry = new HashMap<>();

    CallGraph(Class<?> type) {
        this.type = type;
        addWithSupertypes(type);
    }

    private void addWithSupertypes(@Nullable Class<?> current) {
        if (current != null && hierarchy.putIfAbsent(getInternalName(current), current) == null) {
            addWithSupertypes(current.getSuperclass());
            List.of(current.getInterfaces()).forEach(this::addWithSupertypes);
        }
    }

    /** Returns the methods of the class, excluding overridden ones. */
    Collection<Method> getMethods() {
        return getMethodsBySignature(type).values();
    }

    /**
     * Returns the calls of target methods that {@code start} makes, directly or through methods that are not targets.
     */
    List<CallSite> findCallSites(Executable start, Predicate<Method> isTarget) {
        List<CallSite> sites = new ArrayList<>();
        Set<MethodEntry> visited = new HashSet<>();
        Deque<MethodEntry> worklist = new ArrayDeque<>(List.of(createEntry(start, BitSet.valueOf(new long[] {1}))));
        for (MethodEntry entry = worklist.poll(); entry != null; entry = worklist.poll()) {
            for (CallInstruction call : visited.add(entry) ? getCalls(entry) : List.<CallInstruction>of()) {
                Method callee = resolveCallOnThis(call);
                if (callee == null) {
                    worklist.addAll(findIndirectEntries(entry, call));
                } else if (isTarget.test(callee)) {
                    sites.add(new CallSite(callee, entry.owner.replace('/', '.'), call.line()));
                } else {
                    worklist.add(createEntry(callee, call.beanSlots()));
                }
            }
        }
        return sites;
    }

    private List<CallInstruction> getCalls(MethodEntry entry) {
        return callsByEntry.computeIfAbsent(entry, _ -> {
            MethodBytecode code = entry.owner.startsWith("java/")
                    ? null
                    : getBytecode(entry.owner).methods().get(entry.signature);
            try {
                return code == null ? List.of() : code.findCalls(entry.beanSlots, entry.outerIsBean);
            } catch (IllegalArgumentException | IllegalStateException | IndexOutOfBoundsException unsupportedBytecode) {
                return List.of();
            }
        });
    }

    /** Returns the method that the call dispatches to if its receiver is the bean, otherwise null. */
    private @Nullable Method resolveCallOnThis(CallInstruction call) {
        Class<?> owner = hierarchy.get(call.owner());
        String signature = call.name() + call.descriptor();
        Method referencedMethod = owner == null || !call.beanSlots().get(0)
                ? null
                : getMethodsBySignature(owner).get(signature);
        if (referencedMethod == null || Modifier.isStatic(referencedMethod.getModifiers())) {
            return null;
        }
        return call.virtual() && ProxyReachability.isOverridable(referencedMethod, type)
                ? getMethodsBySignature(type).get(signature)
                : referencedMethod;
    }

    /**
     * Returns the other code of the bean's classes that receives the bean: static methods, constructors and anonymous
     * classes.
     */
    private List<MethodEntry> findIndirectEntries(MethodEntry source, CallInstruction call) {
        String owner = call.owner();
        if (call.virtual()
                || hierarchy.keySet().stream()
                        .noneMatch(className -> owner.equals(className) || owner.startsWith(className + "$"))) {
            return List.of();
        }
        if (call.name().equals("<init>")
                && source.beanSlots.get(0)
                && !source.outerIsBean
                && getBytecode(owner).isLocalTo(source.owner)) {
            return getBytecode(owner).methods().keySet().stream()
                    .map(signature -> new MethodEntry(owner, signature, new BitSet(), true))
                    .toList();
        }
        return List.of(new MethodEntry(owner, call.name() + call.descriptor(), call.beanSlots(), false));
    }

    /** Returns the declared and inherited methods of a class by name and descriptor. */
    private Map<String, Method> getMethodsBySignature(Class<?> owner) {
        return methodsByClass.computeIfAbsent(owner, _ -> {
            Map<String, Method> methods = new HashMap<>();
            for (Class<?> current = owner; current != null; current = current.getSuperclass()) {
                for (Method method : current.getDeclaredMethods()) {
                    methods.putIfAbsent(getSignature(method), method);
                }
            }
            for (Method method : owner.getMethods()) {
                methods.putIfAbsent(getSignature(method), method);
            }
            return methods;
        });
    }

    private ClassBytecode getBytecode(String name) {
        return bytecodeByClassName.computeIfAbsent(name, _ -> ClassBytecode.readClass(name, type));
    }

    private static MethodEntry createEntry(Executable executable, BitSet beanSlots) {
        return new MethodEntry(
                getInternalName(executable.getDeclaringClass()), getSignature(executable), beanSlots, false);
    }

    private static String getSignature(Executable executable) {
        Class<?> returnType = executable instanceof Method method ? method.getReturnType() : void.class;
        return (executable instanceof Method ? executable.getName() : "<init>")
                + MethodType.methodType(returnType, executable.getParameterTypes())
                        .descriptorString();
    }

    private static String getInternalName(Class<?> type) {
        return type.getName().replace('.', '/');
    }
}
