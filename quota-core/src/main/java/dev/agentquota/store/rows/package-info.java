/** Evaluates batches in Java, for backends that only lock, read and write serialized rows. Internal. */
@NullMarked
package dev.agentquota.store.rows;

import org.jspecify.annotations.NullMarked;
