package dev.agentquota.spi;

import dev.agentquota.Caller;

/**
 * The permit of an HTTP request, shared with the {@linkplain PermitOperations#acquireForMethod methods} that serve it, so
 * that the request pays each quota once.
 */
public interface SharedPermit {
    /** Returns the caller whose methods share the permit. */
    Caller getCaller();

    /** Ends the sharing, and closes the permit as soon as no method uses its slot. Idempotent. */
    void close();
}
