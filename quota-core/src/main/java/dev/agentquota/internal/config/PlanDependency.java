package dev.agentquota.internal.config;

import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** An input of a plan that can change independently of the settings, and that a call may have to wait for. */
public interface PlanDependency {

    /**
     * Returns the lookup that a new call should wait for, or null. May start a store read. The future never fails, but
     * may never complete.
     */
    @Nullable
    CompletableFuture<Void> getPendingLookup();

    /** Whether a different value has been loaded since the plan was created. */
    boolean isSuperseded();

    /** Whether a new plan would get the same value. */
    boolean isReusable();
}
