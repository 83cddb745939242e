package dev.agentquota.autoconfigure;

import dev.agentquota.support.Internal;
import org.springframework.core.env.ConfigurableEnvironment;

/** A starter bean whose settings are reloaded on a Spring Cloud refresh. */
@Internal
public interface Refreshable {
    /**
     * Returns whether this bean reloads {@code property}, a lower-case name without the {@code agent-quota.} prefix.
     */
    boolean supportsProperty(String property);

    /**
     * Reads and validates the settings without applying them. An exception aborts the whole refresh.
     *
     * @return an action that applies the settings, and must not fail
     */
    Runnable prepareRefresh(ConfigurableEnvironment environment);
}
