/** Batches, sends and retries the operations of each shard. */
@NullMarked
package dev.agentquota.store.remote.pipeline;

import org.jspecify.annotations.NullMarked;
