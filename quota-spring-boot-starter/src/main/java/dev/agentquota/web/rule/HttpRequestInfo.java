package dev.agentquota.web.rule;

import java.security.Principal;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The request attributes that a rule can read, on both web stacks. Each accessor yields null if the attribute is
 * absent.
 */
public record HttpRequestInfo(
        Supplier<@Nullable String> address,
        Supplier<@Nullable Principal> user,
        Function<String, @Nullable String> header) {}
