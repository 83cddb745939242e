/** Shares usage between processes through Redis. Requires Lettuce on the class path. */
@NullMarked
package dev.agentquota.store.redis;

import org.jspecify.annotations.NullMarked;
