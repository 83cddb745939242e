package dev.agentquota.aop.selfcall;

import java.io.IOException;
import java.io.InputStream;
import java.lang.classfile.Attributes;
import java.lang.classfile.ClassFile;
import java.lang.classfile.ClassModel;
import java.lang.classfile.MethodModel;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;

/**
 * The methods in one class file. It is empty if the file cannot be read, as in a native image.
 *
 * @param methods the methods that have code, by name and descriptor
 * @param enclosingClassName for an anonymous or local class, the class whose method contains it
 */
record ClassBytecode(
        Map<String, MethodBytecode> methods, @Nullable String enclosingClassName) {
    private static final ClassBytecode EMPTY = new ClassBytecode(Map.of(), null);

    /**
     * Reads the class with an internal name such as {@code com/example/Agent}, using the class loader of {@code
     * resourceClass}.
     */
    static ClassBytecode readClass(String name, Class<?> resourceClass) {
        try (InputStream file = resourceClass.getResourceAsStream("/" + name + ".class")) {
            return file == null ? EMPTY : of(name, ClassFile.of().parse(file.readAllBytes()));
        } catch (IOException | RuntimeException e) {
            LogFactory.getLog(ClassBytecode.class)
                    .debug("Cannot read the class file for the self-call check: " + name, e);
            return EMPTY;
        }
    }

    private static ClassBytecode of(String name, ClassModel model) {
        Map<String, MethodBytecode> methods = new LinkedHashMap<>();
        for (MethodModel method : model.methods()) {
            String signature =
                    method.methodName().stringValue() + method.methodType().stringValue();
            method.code().ifPresent(code -> methods.put(signature, new MethodBytecode(name, code)));
        }
        return new ClassBytecode(
                methods,
                model.findAttribute(Attributes.enclosingMethod())
                        .map(attribute -> attribute.enclosingClass().asInternalName())
                        .orElse(null));
    }

    /** Whether this is an anonymous or local class in a method of {@code className}. */
    boolean isLocalTo(String className) {
        return className.equals(enclosingClassName);
    }
}
