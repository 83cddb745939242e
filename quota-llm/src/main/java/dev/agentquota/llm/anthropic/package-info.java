/** Meters the Anthropic Java SDK. */
@NullMarked
package dev.agentquota.llm.anthropic;

import org.jspecify.annotations.NullMarked;
