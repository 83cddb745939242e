package dev.agentquota.internal.support;

/** Writes warnings to the {@code dev.agentquota} logger. */
public final class EngineLog {
    private static final System.Logger LOGGER = System.getLogger("dev.agentquota");

    private EngineLog() {}

    public static void warn(String message, Throwable cause) {
        LOGGER.log(System.Logger.Level.WARNING, message, cause);
    }

    public static void warn(String message) {
        LOGGER.log(System.Logger.Level.WARNING, message);
    }
}
