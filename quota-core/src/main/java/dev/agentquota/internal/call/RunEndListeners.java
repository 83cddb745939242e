package dev.agentquota.internal.call;

import com.github.benmanes.caffeine.cache.Caffeine;
import java.util.Collections;
import java.util.Set;

/**
 * Notifies engines that a run has ended. The registry is static because a caller belongs to no engine, and a named run may
 * be ended through another caller than the one that made its calls.
 */
public final class RunEndListeners {

    /** Receives the {@linkplain Run#getKey key} of each run that ends in this process. */
    public interface Listener {
        void onRunEnded(String runKey);
    }

    private static final Set<Listener> LISTENERS = Collections.newSetFromMap(Caffeine.newBuilder()
            .weakKeys()
            .executor(Runnable::run)
            .<Listener, Boolean>build()
            .asMap());

    private RunEndListeners() {}

    /** Adds a listener for as long as it is strongly reachable. Adding it again has no effect. */
    public static void register(Listener listener) {
        LISTENERS.add(listener);
    }

    public static void notifyRunEnded(Run run) {
        if (!LISTENERS.isEmpty()) {
            LISTENERS.forEach(listener -> listener.onRunEnded(run.getKey()));
        }
    }
}
