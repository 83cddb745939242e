package dev.agentquota.internal.config;

import java.util.Arrays;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** Holds one lazily created value per quota, in an array indexed by {@link Quota#index}. */
public final class QuotaLocal<T> {
    private final Function<Quota, T> factory;
    /** Copy-on-write, so that a lookup is one volatile read. */
    private volatile @Nullable Object[] values = {};

    public QuotaLocal(Function<Quota, T> factory) {
        this.factory = factory;
    }

    public T get(Quota quota) {
        T value = find(quota);
        return value != null ? value : createValue(quota);
    }

    /** Returns the value, or null if it has not been created. */
    @SuppressWarnings("unchecked") // the array contains only values of T
    public @Nullable T find(Quota quota) {
        @Nullable Object[] snapshot = values;
        return quota.index < snapshot.length ? (T) snapshot[quota.index] : null;
    }

    private synchronized T createValue(Quota quota) {
        T value = find(quota);
        if (value != null) {
            return value;
        }
        value = factory.apply(quota);
        @Nullable Object[] copy = Arrays.copyOf(values, Math.max(values.length, quota.index + 1));
        copy[quota.index] = value;
        values = copy;
        return value;
    }
}
