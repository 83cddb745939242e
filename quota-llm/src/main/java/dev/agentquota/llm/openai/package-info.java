/** Meters the OpenAI Java SDK. */
@NullMarked
package dev.agentquota.llm.openai;

import org.jspecify.annotations.NullMarked;
