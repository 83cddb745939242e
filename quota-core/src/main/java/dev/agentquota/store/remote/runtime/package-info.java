/** A node's clocks, scheduler and logger. */
@NullMarked
package dev.agentquota.store.remote.runtime;

import org.jspecify.annotations.NullMarked;
