package dev.agentquota.autoconfigure;

import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.aop.model.QuotaSetupException;
import dev.agentquota.store.file.FileStoreException;
import java.util.Objects;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.diagnostics.FailureAnalysis;
import org.springframework.boot.diagnostics.FailureAnalyzer;
import org.springframework.core.Ordered;

/** Reports a quota configuration error as a short message instead of a stack trace. */
final class QuotaFailureAnalyzer implements FailureAnalyzer, Ordered {

    @Override
    public @Nullable FailureAnalysis analyze(Throwable failure) {
        return Stream.iterate(failure, Objects::nonNull, Throwable::getCause)
                .filter(cause -> cause instanceof QuotaSetupException
                        || cause instanceof QuotaConfigurationException
                        || cause instanceof FileStoreException)
                .findFirst()
                .map(cause -> new FailureAnalysis(
                        "Agent Quota cannot start.\n\n    " + cause.getMessage(),
                        cause instanceof FileStoreException
                                ? "Follow the instructions above. The properties are agent-quota.file.directory and agent-quota.store."
                                : "Correct the annotation or the property named above.",
                        cause))
                .orElse(null);
    }

    @Override
    public int getOrder() {
        return 0;
    }
}
