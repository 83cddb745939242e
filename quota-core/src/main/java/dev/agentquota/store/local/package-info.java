/** The in-memory store for one process. */
@NullMarked
package dev.agentquota.store.local;

import org.jspecify.annotations.NullMarked;
