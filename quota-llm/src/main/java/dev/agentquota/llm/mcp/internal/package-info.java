/** Wraps the handlers of MCP tools. Internal: it may change in any release. */
@NullMarked
package dev.agentquota.llm.mcp.internal;

import org.jspecify.annotations.NullMarked;
