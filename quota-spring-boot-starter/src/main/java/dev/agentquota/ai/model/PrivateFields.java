package dev.agentquota.ai.model;

import java.lang.reflect.Field;
import org.jspecify.annotations.Nullable;
import org.springframework.util.ReflectionUtils;

/** Reflective access to the few Spring AI fields that metering needs and that have no accessor. */
final class PrivateFields {
    private PrivateFields() {}

    /** Returns null if {@code owner} has no field named {@code fieldName}. */
    static @Nullable Object getValue(Object owner, String fieldName) {
        Field field = findField(owner, fieldName);
        return field == null ? null : ReflectionUtils.getField(field, owner);
    }

    /** Throws if a new version of the library has no field named {@code fieldName}, rather than leaving requests unmetered. */
    static @Nullable Object getRequiredValue(Object owner, String fieldName) {
        return ReflectionUtils.getField(getRequiredField(owner, fieldName), owner);
    }

    private static Field getRequiredField(Object owner, String fieldName) {
        Field field = findField(owner, fieldName);
        if (field == null) {
            throw new IllegalStateException(
                    "Cannot meter this version of " + owner.getClass().getName() + ": it has no field '" + fieldName
                            + "'. Upgrade Agent Quota, or use the version of Spring AI that it was built for");
        }
        return field;
    }

    static void setValue(Object owner, String fieldName, Object value) {
        ReflectionUtils.setField(getRequiredField(owner, fieldName), owner, value);
    }

    private static @Nullable Field findField(Object owner, String fieldName) {
        Field field = ReflectionUtils.findField(owner.getClass(), fieldName);
        if (field != null) {
            ReflectionUtils.makeAccessible(field);
        }
        return field;
    }
}
