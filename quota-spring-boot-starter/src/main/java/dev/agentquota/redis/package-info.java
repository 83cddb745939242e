/** Stores usage in the Redis server of {@code spring.data.redis.*} when {@code agent-quota.store} is {@code redis}. */
@NullMarked
package dev.agentquota.redis;

import org.jspecify.annotations.NullMarked;
