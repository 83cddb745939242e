package dev.agentquota.llm.internal.tool;

import java.lang.reflect.Method;
import org.jspecify.annotations.Nullable;

/**
 * What an adapter knows about a tool.
 *
 * @param name the name that the model sees, and that usage records get
 * @param remoteName the name on its MCP server, which a client may have prefixed or respelled
 * @param method the method that implements it, if known
 */
public record ToolIdentity(
        String name, @Nullable String remoteName, @Nullable Method method) {
    public static ToolIdentity of(String name) {
        return new ToolIdentity(name, null, null);
    }

    boolean matchesRule(ToolRule rule) {
        return rule.matchesName(name) || (remoteName != null && rule.matchesName(remoteName));
    }
}
