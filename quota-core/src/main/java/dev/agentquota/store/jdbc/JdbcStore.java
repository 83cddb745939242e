package dev.agentquota.store.jdbc;

import dev.agentquota.store.remote.RemoteStore;
import dev.agentquota.store.remote.RemoteStoreBuilder;
import dev.agentquota.store.remote.protocol.RemoteSettings;
import dev.agentquota.store.remote.protocol.StoreBackend;
import java.time.Duration;
import java.util.Locale;
import java.util.regex.Pattern;
import javax.sql.DataSource;

/**
 * Stores usage in PostgreSQL, MariaDB, MySQL or H2, so that limits, concurrency slots and overrides are shared between
 * processes and survive restarts.
 *
 * <pre>{@code
 * Quotas quotas = Quotas.builder()
 *     .store(JdbcStore.using(dataSource).initializeSchema(InitializeSchema.ALWAYS).build())
 *     .quota("llm", q -> q.perKeyRate("50 usd/month"))
 *     .build();
 * }</pre>
 *
 * <p>The store holds one dedicated connection, so it never joins a caller's transaction, and works when the pool is
 * exhausted. Building the quotas waits up to ten seconds for the database and then continues without it; it throws
 * {@link JdbcSetupException} if the tables are missing. While the database is unavailable, each quota's {@code
 * on-store-failure} applies.
 */
public final class JdbcStore extends RemoteStore {
    /** When the store creates missing tables. */
    public enum InitializeSchema {
        /** Only in an in-memory database. */
        EMBEDDED,
        ALWAYS,
        NEVER
    }

    private final DataSource dataSource;
    private final SchemaInitializer schema;
    private final RemoteSettings settings;

    private JdbcStore(DataSource dataSource, SchemaInitializer schema, RemoteSettings settings) {
        super(settings);
        this.dataSource = dataSource;
        this.schema = schema;
        this.settings = settings;
    }

    /**
     * Returns a builder for a store on the primary database. The pool needs one connection more than the application
     * uses.
     */
    public static Builder using(DataSource dataSource) {
        return new Builder(dataSource);
    }

    @Override
    protected StoreBackend createBackend(long nodeId, StoreBackend.Listener listener) {
        return new JdbcBackend(dataSource, schema, settings, nodeId, listener, getHost());
    }

    /** Builds a {@link JdbcStore}. Its methods throw {@link IllegalArgumentException} for a value out of range. */
    public static final class Builder extends RemoteStoreBuilder<Builder> {
        private static final Pattern TABLE_PREFIX_PATTERN =
                Pattern.compile("([a-z_][a-z0-9_]{0,62}\\.)?[a-z_][a-z0-9_]{0,44}");

        private final DataSource dataSource;
        private String tablePrefix = SqlSession.DEFAULT_PREFIX;
        private InitializeSchema initializeSchema = InitializeSchema.EMBEDDED;

        private Builder(DataSource dataSource) {
            super("Database", Duration.ofSeconds(1));
            this.dataSource = dataSource;
        }

        /**
         * Sets the prefix of every table name, converted to lower case; by default {@code agent_quota_}. It may include
         * a schema, as in {@code billing.quota_}. Nodes that use the same tables share their quotas.
         */
        public Builder tablePrefix(String tablePrefix) {
            String normalizedPrefix = tablePrefix.strip().toLowerCase(Locale.ROOT);
            if (!TABLE_PREFIX_PATTERN.matcher(normalizedPrefix).matches()) {
                throw new IllegalArgumentException("The table prefix '" + tablePrefix
                        + "' must be 1 to 45 letters, digits and underscores, and not start with a digit."
                        + " A schema and a dot may come first, as in billing.quota_");
            }
            this.tablePrefix = normalizedPrefix;
            return this;
        }

        /** Sets when missing tables are created; by default only in an in-memory database. */
        public Builder initializeSchema(InitializeSchema initializeSchema) {
            this.initializeSchema = initializeSchema;
            return this;
        }

        /** Builds the store, which connects when the quotas are built. */
        public JdbcStore build() {
            return new JdbcStore(dataSource, new SchemaInitializer(tablePrefix, initializeSchema), buildSettings());
        }
    }
}
