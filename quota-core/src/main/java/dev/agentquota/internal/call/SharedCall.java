package dev.agentquota.internal.call;

/** Marks an enclosing call that shares its permit with nested calls. The planner has the only implementation. */
public interface SharedCall {}
