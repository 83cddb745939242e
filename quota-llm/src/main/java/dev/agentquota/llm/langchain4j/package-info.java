/** Meters LangChain4j's models. */
@NullMarked
package dev.agentquota.llm.langchain4j;

import org.jspecify.annotations.NullMarked;
