package dev.agentquota.ai;

import ch.qos.logback.classic.Level;
import ch.qos.logback.classic.Logger;
import ch.qos.logback.classic.LoggerContext;
import ch.qos.logback.classic.turbo.TurboFilter;
import ch.qos.logback.core.spi.FilterReply;
import dev.agentquota.llm.internal.meter.RefusalExceptions;
import org.jspecify.annotations.Nullable;
import org.slf4j.LoggerFactory;
import org.slf4j.Marker;

/**
 * Suppresses the error that Spring AI logs once per advisor for a refused stream. The subscriber still receives the
 * refusal.
 */
final class RefusalLogFilter extends TurboFilter implements AutoCloseable {
    RefusalLogFilter() {
        if (LoggerFactory.getILoggerFactory() instanceof LoggerContext loggerContext) {
            setContext(loggerContext);
            start();
            loggerContext.addTurboFilter(this);
        }
    }

    @Override
    public FilterReply decide(
            @Nullable Marker marker,
            Logger logger,
            Level level,
            @Nullable String format,
            Object @Nullable [] arguments,
            @Nullable Throwable error) {
        return error != null
                        && logger.getName().startsWith("org.springframework.ai.")
                        && RefusalExceptions.findRefusal(error) != null
                ? FilterReply.DENY
                : FilterReply.NEUTRAL;
    }

    @Override
    public void close() {
        if (getContext() instanceof LoggerContext loggerContext) {
            loggerContext.getTurboFilterList().remove(this);
        }
    }
}
