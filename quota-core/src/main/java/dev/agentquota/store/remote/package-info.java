/**
 * The logic common to all shared stores: batching, leases, outage handling and shared entries, on top of a {@link
 * dev.agentquota.store.remote.protocol.StoreBackend}.
 */
@NullMarked
package dev.agentquota.store.remote;

import org.jspecify.annotations.NullMarked;
