/** The requests and replies that a node exchanges with a shared store, and the backend that transports them. */
@NullMarked
package dev.agentquota.store.remote.protocol;

import org.jspecify.annotations.NullMarked;
