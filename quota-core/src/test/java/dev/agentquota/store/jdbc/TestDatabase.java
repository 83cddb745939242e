package dev.agentquota.store.jdbc;

import com.zaxxer.hikari.HikariDataSource;
import dev.agentquota.store.jdbc.support.DatabaseServer;
import dev.agentquota.store.redis.support.RedisServer;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import javax.sql.DataSource;

/** The databases shared by the tests in one JVM. Each starts on first use. */
public enum TestDatabase {
    POSTGRESQL,
    MARIADB,
    H2;

    private static final Map<TestDatabase, DatabaseServer> SERVERS = new ConcurrentHashMap<>();
    private static final AtomicInteger PREFIX_COUNTER = new AtomicInteger();

    /** Must not be called for H2, which runs in-process. */
    public DatabaseServer getServer() {
        return SERVERS.computeIfAbsent(
                this, kind -> kind == POSTGRESQL ? DatabaseServer.startPostgres() : DatabaseServer.startMariaDb());
    }

    public String getUrl() {
        return this == H2 ? "jdbc:h2:mem:shared;DB_CLOSE_DELAY=-1" : getServer().getUrl();
    }

    public List<String> executeSql(String sql) {
        return DatabaseServer.executeSql(getUrl(), sql);
    }

    /** Returns an unused table prefix. */
    public static String newPrefix() {
        return "t" + PREFIX_COUNTER.incrementAndGet() + "_";
    }

    public static HikariDataSource createPool(String url) {
        HikariDataSource pool = new HikariDataSource();
        pool.setJdbcUrl(url);
        pool.setMinimumIdle(0);
        pool.setInitializationFailTimeout(-1);
        return pool;
    }

    /** Returns a builder that creates the tables, with a timeout long enough that a busy machine causes no outage. */
    public static JdbcStore.Builder createStoreBuilder(DataSource pool, String prefix) {
        return JdbcStore.using(pool)
                .tablePrefix(prefix)
                .initializeSchema(JdbcStore.InitializeSchema.ALWAYS)
                .timeout(RedisServer.TIMEOUT);
    }
}
