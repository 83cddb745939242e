package dev.agentquota.aop;

import java.util.List;

/**
 * A marker bean for a context that contains only part of the application, as in a {@code @WebMvcTest}.
 *
 * @param components all component classes of the application, whose annotations may define quotas that the slice uses
 */
public record TestSlice(List<Class<?>> components) {}
