package dev.agentquota.store.jdbc;

import static dev.agentquota.store.jdbc.JdbcTestNodes.REQUEST;
import static dev.agentquota.store.jdbc.JdbcTestNodes.getTotalUsed;
import static dev.agentquota.store.jdbc.JdbcTestNodes.tryCall;
import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.zaxxer.hikari.HikariDataSource;
import dev.agentquota.Quotas;
import dev.agentquota.store.jdbc.JdbcStore.InitializeSchema;
import dev.agentquota.store.jdbc.support.DatabaseServer;
import dev.agentquota.store.redis.support.RedisServer;
import java.nio.file.Path;
import java.util.HexFormat;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.logging.Logger;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

@Timeout(120)
@Tag("integration")
class JdbcSchemaTest {
    @RegisterExtension
    final JdbcTestNodes nodes = new JdbcTestNodes();

    @ParameterizedTest
    @EnumSource
    void missingTablesFailStartupWithInstructions(TestDatabase database) {
        nodes.storeCustomizer = builder -> builder.initializeSchema(
                database == TestDatabase.H2 ? InitializeSchema.NEVER : InitializeSchema.EMBEDDED);
        HikariDataSource pool = nodes.createPool(database.getUrl());
        assertThatThrownBy(() -> nodes.startNode(pool, "total.rate: 1/h"))
                .isInstanceOf(JdbcSetupException.class)
                .hasMessageContainingAll(
                        nodes.prefix + "meta", "initialize-schema", "dev/agentquota/store/jdbc/schema-");
        assertThat(pool.getHikariPoolMXBean().getActiveConnections()).isZero();
    }

    @Test
    void tablesFoundMissingAfterStartupAreLoggedAndAwaited() {
        List<String> logMessages = new CopyOnWriteArrayList<>();
        Logger log = Logger.getLogger(JdbcStore.class.getName());
        log.setFilter(logRecord -> logMessages.add(logRecord.getMessage()));
        nodes.closeAfterTest(() -> log.setFilter(null));
        String url = "jdbc:h2:mem:" + nodes.prefix;
        nodes.storeCustomizer = builder -> builder.initializeSchema(InitializeSchema.NEVER);
        Quotas node = nodes.startNode(nodes.createPool(url + ";IFEXISTS=TRUE"), "total.rate: 1/h");

        DatabaseServer.executeSql(url + ";DB_CLOSE_DELAY=-1", "SELECT 1");
        waitUntil(() ->
                logMessages.stream().anyMatch(line -> line.contains(nodes.prefix + "meta is not in the database")));
        nodes.storeCustomizer = builder -> builder;
        nodes.startNode(nodes.createPool(url), "total.rate: 1/h");
        waitUntil(() -> tryCall(node, REQUEST));
    }

    @ParameterizedTest
    @EnumSource
    void concurrentStartupCreatesTablesOnce(TestDatabase database) {
        HikariDataSource pool = nodes.createPool(database.getUrl());
        List<Quotas> cluster = IntStream.range(0, 4)
                .mapToObj(node -> CompletableFuture.supplyAsync(
                        () -> Quotas.builder()
                                .store(TestDatabase.createStoreBuilder(pool, nodes.prefix)
                                        .build())
                                .quota("q", q -> q.totalRate("3/h"))
                                .build(),
                        task -> new Thread(task).start()))
                .toList()
                .stream()
                .map(future -> nodes.closeAfterTest(future.join()))
                .toList();
        assertThat(cluster.stream().map(node -> tryCall(node, REQUEST))).containsExactly(true, true, true, false);
    }

    @ParameterizedTest
    @EnumSource
    void rejectsNewerFormatVersion(TestDatabase database) {
        nodes.startNode(database, "total.rate: 1/h").close();
        database.executeSql("UPDATE " + nodes.prefix + "meta SET version = 3 WHERE name = 'format'");
        assertThatThrownBy(() -> nodes.startNode(database, "total.rate: 1/h"))
                .hasMessageContainingAll("format 3", "Upgrade");
    }

    @ParameterizedTest
    @EnumSource
    void tablePrefixMayIncludeSchema(TestDatabase database) {
        String schema = nodes.prefix + "billing";
        database.executeSql("CREATE SCHEMA " + schema);
        nodes.storeCustomizer = builder -> builder.tablePrefix(" " + schema + ".Agent_Quota_ ");
        assertThat(tryCall(nodes.startNode(database, "total.rate: 1/h"), REQUEST))
                .isTrue();
        assertThat(database.executeSql("SELECT quota FROM " + schema + ".agent_quota_usage"))
                .containsExactly("q");
    }

    @Test
    void errorNamesMissingSchema() {
        nodes.storeCustomizer = builder -> builder.tablePrefix("nowhere.quota_");
        assertThatThrownBy(() -> nodes.startNode(TestDatabase.POSTGRESQL, "total.rate: 1/h"))
                .isInstanceOf(JdbcSetupException.class)
                .hasMessageContainingAll("cannot be created", "nowhere");
    }

    @ParameterizedTest
    @ValueSource(strings = {"", "a-b", "1a", "a.b.c", "a.", "a; DROP TABLE b"})
    void rejectsTablePrefixThatIsNotIdentifier(String prefix) {
        assertThatThrownBy(() -> TestDatabase.createStoreBuilder(new HikariDataSource(), prefix))
                .hasMessageContaining("table prefix");
    }

    @ParameterizedTest
    @ValueSource(
            strings = {
                "MODE=PostgreSQL;DATABASE_TO_LOWER=TRUE",
                "MODE=MySQL;IGNORECASE=TRUE",
                "MODE=LEGACY;DATABASE_TO_UPPER=FALSE"
            })
    void inMemoryH2NeedsNoSetupInAnyMode(String mode) {
        HikariDataSource pool = nodes.createPool("jdbc:h2:mem:" + nodes.prefix + ";" + mode);
        Quotas node = nodes.closeAfterTest(Quotas.builder()
                .store(JdbcStore.using(pool).timeout(RedisServer.TIMEOUT).build())
                .quota("q", q -> q.perKeyRate("2/month").set("on-store-failure", "deny"))
                .build());
        node.set("q", "per-key.rate", "1/month");
        assertThat(Stream.of("a", "A", "a").map(key -> tryCall(node, REQUEST.key(key))))
                .containsExactly(true, true, false);
    }

    @Test
    void fileH2PersistsUsageBeforeAdmission(@TempDir Path directory) {
        String url = "jdbc:h2:" + directory.resolve("quotas") + ";WRITE_DELAY=60000";
        HikariDataSource pool = nodes.createPool(url);
        assertThat(tryCall(nodes.startNode(pool, "total.rate: 5/month"), REQUEST))
                .isTrue();
        DatabaseServer.executeSql(url, "SHUTDOWN IMMEDIATELY");
        pool.close();
        assertThat(getTotalUsed(nodes.startNode(nodes.createPool(url), "total.rate: 5/month")))
                .isEqualTo(1);
    }

    @Test
    void idAndTextEncodingsAreStable() {
        assertThat(HexFormat.of().formatHex(RowId.of("llm", "acme").toBytes()))
                .isEqualTo("976f87cc5a9f8987c9a381bfc487bc04");
        assertThat(AsciiText.encode("a \\\0\u00e9\ud800~")).isEqualTo("a \\005c\\0000\\00e9\\d800~");
    }
}
