/** Resolves a model's price from the configured and built-in prices, and computes costs. */
@NullMarked
package dev.agentquota.llm.internal.price;

import org.jspecify.annotations.NullMarked;
