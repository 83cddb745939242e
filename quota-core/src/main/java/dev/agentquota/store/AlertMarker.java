package dev.agentquota.store;

/**
 * Deduplicates the alerts of one threshold of a key or total.
 *
 * <p>An alert is raised if no active marker has this name, or if {@code level} is above the stored level. The stored
 * level then becomes {@code rearmLevel}. Otherwise it rises to {@code rearmLevel} if that is higher.
 *
 * @param level the budget plus credit now
 * @param rearmLevel the level above which the present usage would be far enough below the threshold; at least {@code
 *     level}
 */
public record AlertMarker(String name, double level, double rearmLevel, long expiresAt) {}
