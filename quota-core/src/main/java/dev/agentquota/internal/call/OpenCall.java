package dev.agentquota.internal.call;

/** The view that nested calls have of an admitted enclosing call. */
public interface OpenCall {
    boolean hasSlots();

    boolean hasCosts();

    boolean isClosed();
}
