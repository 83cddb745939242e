/** Admission of new runs by the size of an inference server's KV cache. */
@NullMarked
package dev.agentquota.internal.kvcache;

import org.jspecify.annotations.NullMarked;
