/** A node's caches of the usage and denials that the store has returned. */
@NullMarked
package dev.agentquota.store.remote.cache;

import org.jspecify.annotations.NullMarked;
