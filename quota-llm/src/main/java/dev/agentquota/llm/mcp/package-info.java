/** Limits the tools of a server built with the MCP Java SDK. */
@NullMarked
package dev.agentquota.llm.mcp;

import org.jspecify.annotations.NullMarked;
