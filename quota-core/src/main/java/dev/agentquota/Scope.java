package dev.agentquota;

/**
 * The period during which a caller or a permit is current on one thread. Close it on that thread. Closing it also
 * closes the scopes that were entered inside it, and closing it again has no effect.
 */
public interface Scope extends AutoCloseable {
    @Override
    void close();
}
