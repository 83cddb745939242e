/** Estimates the usage of a request before it is sent, from the usage of earlier requests. */
@NullMarked
package dev.agentquota.llm.internal.estimate;

import org.jspecify.annotations.NullMarked;
