package dev.agentquota.store;

/** A store's decision on a claim. */
public sealed interface AcquireResult permits Grant, Denial {}
