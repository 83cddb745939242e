/** Connections to Redis, its scripts and the names of its keys. */
@NullMarked
package dev.agentquota.store.redis.connection;

import org.jspecify.annotations.NullMarked;
