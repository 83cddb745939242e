/** Coordination with other nodes: membership, shared entries, waiter registrations and preemption. */
@NullMarked
package dev.agentquota.store.remote.cluster;

import org.jspecify.annotations.NullMarked;
