/** Quotas, costs and repeat limits for an agent's tools. */
@NullMarked
package dev.agentquota.llm.tool;

import org.jspecify.annotations.NullMarked;
