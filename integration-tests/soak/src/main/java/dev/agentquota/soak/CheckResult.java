package dev.agentquota.soak;

import java.util.Locale;

/** The result of one check. */
record CheckResult(String checkName, boolean passed, String details) {
    @SuppressWarnings("AnnotateFormatMethod") // the annotation is not on this classpath
    static CheckResult of(String checkName, boolean passed, String format, Object... formatArguments) {
        return new CheckResult(checkName, passed, String.format(Locale.ROOT, format, formatArguments));
    }
}
