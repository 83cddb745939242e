/** Converts the data of earlier releases on Redis. */
@NullMarked
package dev.agentquota.store.redis.migration;

import org.jspecify.annotations.NullMarked;
