/**
 * Load shedding, the breaker and backoff, which pause calls or add scaled limits to their claims. Internal: it may
 * change in any release.
 */
@NullMarked
package dev.agentquota.internal.adapt;

import org.jspecify.annotations.NullMarked;
