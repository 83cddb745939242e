/** Meters Google's Gen AI SDK. */
@NullMarked
package dev.agentquota.llm.gemini;

import org.jspecify.annotations.NullMarked;
