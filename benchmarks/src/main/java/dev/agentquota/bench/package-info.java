/**
 * Benchmarks against other rate limiters. Limits are too high to refuse calls, except in benchmarks that measure
 * refusal.
 */
@NullMarked
package dev.agentquota.bench;

import org.jspecify.annotations.NullMarked;
