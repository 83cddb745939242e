/** Evaluates, charges and settles claims on locked limiter states, and serializes a key's state. Internal. */
@NullMarked
package dev.agentquota.store.usage;

import org.jspecify.annotations.NullMarked;
