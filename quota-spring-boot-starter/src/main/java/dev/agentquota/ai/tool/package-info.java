/** Applies {@code agent-quota.tools} to the tool beans of Spring AI and of MCP servers. */
@Internal
@NullMarked
package dev.agentquota.ai.tool;

import dev.agentquota.support.Internal;
import org.jspecify.annotations.NullMarked;
