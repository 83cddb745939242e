/** Admits and settles tool calls. Internal: it may change in any release. */
@NullMarked
package dev.agentquota.llm.internal.tool;

import org.jspecify.annotations.NullMarked;
