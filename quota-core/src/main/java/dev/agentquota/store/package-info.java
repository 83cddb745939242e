/**
 * The interface between the engine and a store. A store handles limits and costs, and has no logic for tiers, queues or
 * adaptations.
 */
@NullMarked
package dev.agentquota.store;

import org.jspecify.annotations.NullMarked;
