/** Code shared by the OpenAI and Anthropic SDK adapters. Both SDKs come from one generator, but have separate types. */
@NullMarked
package dev.agentquota.llm.internal.sdk;

import org.jspecify.annotations.NullMarked;
