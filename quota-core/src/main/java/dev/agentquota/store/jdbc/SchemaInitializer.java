package dev.agentquota.store.jdbc;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import dev.agentquota.store.jdbc.JdbcStore.InitializeSchema;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.List;
import java.util.function.LongSupplier;
import org.jspecify.annotations.Nullable;

/**
 * Verifies on each new connection that the tables exist, creating them if allowed, and migrates them from format 1.
 */
record SchemaInitializer(String prefix, InitializeSchema initialize) {
    static final TableDefinition META_TABLE = TableDefinition.of("agent_quota_meta", "name", "", "version");

    static final long FORMAT_VERSION = 2;
    static final List<TableDefinition> TABLES = List.of(
            META_TABLE,
            UsageRows.TABLE,
            TierKeyCounter.TABLE,
            IdempotencyTable.TABLE,
            ReservationTable.TABLE,
            RecordLogs.TABLE,
            RecordTable.TABLE,
            LedgerTotalsTable.TABLE,
            PendingTotalsTable.TABLE,
            AlertTable.TABLE,
            SharedEntryTable.TABLE,
            MembershipTable.TABLE,
            JdbcBatchExecutor.TABLE,
            SignalChannel.TABLE);

    void ensureSchema(SqlSession session, Duration timeout, LongSupplier storeClock) {
        String missingTable = findMissingTable(session);
        if (missingTable != null) {
            if (initialize == InitializeSchema.NEVER
                    || (initialize == InitializeSchema.EMBEDDED && !session.isInMemory())) {
                throw new JdbcSetupException("The table " + missingTable.replace(SqlSession.DEFAULT_PREFIX, prefix)
                        + " is not in the database. Set agent-quota.jdbc.initialize-schema (the builder's initializeSchema) to always, or run "
                        + getScriptPath(session)
                        + " from the quota-core jar, by hand or as a migration. It only adds what is missing"
                        + (prefix.equals(SqlSession.DEFAULT_PREFIX)
                                ? ""
                                : ", with " + prefix + " for " + SqlSession.DEFAULT_PREFIX));
            }
            createTables(session, timeout);
        }
        long format = session.queryLong("SELECT version FROM agent_quota_meta WHERE name = 'format'")
                .getAsLong();
        if (format == 0) {
            session.writeRows(META_TABLE, TableDefinition.WriteMode.INSERT, List.of(List.of("format", FORMAT_VERSION)));
        } else if (format == 1) {
            session.setTimeouts(timeout.multipliedBy(10));
            JdbcFormat1Migration.startMigration(session);
            session.commit();
        } else if (format != FORMAT_VERSION) {
            throw new JdbcSetupException("The tables " + prefix + "* are in format " + format
                    + ", and this release reads format " + FORMAT_VERSION + ". Upgrade Agent Quota");
        }
        session.setTimeouts(timeout.multipliedBy(10));
        JdbcFormat1Migration.finishMigration(session, timeout.multipliedBy(10), storeClock);
    }

    private static @Nullable String findMissingTable(SqlSession session) {
        for (TableDefinition table : TABLES) {
            try {
                session.queueStatement("SELECT 1 FROM " + table.name() + " WHERE 1 = 0");
                session.flushStatements();
            } catch (UncheckedSqlException e) {
                if (!session.dialect.isMissingTable(e.sqlException)) {
                    throw e;
                }
                session.rollBack();
                return table.name();
            }
        }
        return null;
    }

    private void createTables(SqlSession session, Duration timeout) {
        // An index belongs to the schema of its table, and its name must not be schema-qualified.
        String indexClause = "INDEX IF NOT EXISTS ";
        String script = readResource(getScriptPath(session)).replaceAll("(?m)^--.*$", "");
        session.setTimeouts(timeout.multipliedBy(10));
        try {
            for (String statement : List.of(script.strip().split(";\\s*"))) {
                session.executeVerbatim(statement
                        .replace(" " + SqlSession.DEFAULT_PREFIX, " " + prefix)
                        .replace(indexClause + prefix, indexClause + prefix.substring(prefix.indexOf('.') + 1)));
            }
        } catch (UncheckedSqlException e) {
            if (session.dialect.isConflict(e.sqlException)
                    || !String.valueOf(e.sqlException.getSQLState()).matches("(42|3F|90).*")) {
                throw e;
            }
            throw new JdbcSetupException("The tables " + prefix + "* cannot be created: " + e.sqlException.getMessage()
                    + ". Grant this user the CREATE privilege, or have the schema owner run " + getScriptPath(session)
                    + " from the quota-core jar");
        }
    }

    private static String getScriptPath(SqlSession session) {
        return "dev/agentquota/store/jdbc/schema-" + session.dialect.getPlatformName() + ".sql";
    }

    private static String readResource(String path) {
        try (InputStream in = requireNonNull(SchemaInitializer.class.getResourceAsStream("/" + path), path)) {
            return new String(in.readAllBytes(), UTF_8);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
