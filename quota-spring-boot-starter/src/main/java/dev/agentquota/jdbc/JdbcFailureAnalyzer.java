package dev.agentquota.jdbc;

import dev.agentquota.store.jdbc.JdbcSetupException;
import org.springframework.boot.diagnostics.AbstractFailureAnalyzer;
import org.springframework.boot.diagnostics.FailureAnalysis;

/** Reports a JDBC setup error, such as missing tables, as a short message instead of a stack trace. */
final class JdbcFailureAnalyzer extends AbstractFailureAnalyzer<JdbcSetupException> {
    @Override
    protected FailureAnalysis analyze(Throwable rootFailure, JdbcSetupException cause) {
        return new FailureAnalysis(
                "Agent Quota cannot start.\n\n    " + cause.getMessage(),
                "Follow the instructions above. The properties are under agent-quota.jdbc.",
                cause);
    }
}
