package dev.agentquota.deployment;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.deployment.support.ApplicationProcess;
import dev.agentquota.store.jdbc.JdbcStore;
import dev.agentquota.store.jdbc.support.DatabaseServer;
import dev.agentquota.store.redis.support.RedisServer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.jdbc.datasource.DriverManagerDataSource;

/** Tests a program without Spring that closes only its {@link Quotas}, lets its calls end, and exits. */
@Tag("integration")
class ExitAfterCloseTest {
    private static final int CALL_COUNT = 20;

    enum ExitMode {
        MAIN_RETURNS,
        SYSTEM_EXIT,
        SHUTDOWN_HOOK
    }

    @AutoClose
    private static final DatabaseServer database = DatabaseServer.startDurablePostgres();

    @TempDir
    Path directory;

    @ParameterizedTest
    @EnumSource
    void deliversEverySettlement(ExitMode mode) {
        try (ApplicationProcess program = startProgram(mode, mode.name(), directory)) {
            program.awaitExit();
        }
        try (Quotas quotas = Program.createQuotas(database.getUrl())) {
            assertThat(quotas.balance("budget", mode.name(), "usd").spent().doubleValue())
                    .isEqualTo(3 * CALL_COUNT);
        }
    }

    @Test
    void logsSettlementsIfStoreStaysDown() throws Exception {
        Path gateFile = directory.resolve("gate");
        try (ApplicationProcess program = startProgram(ExitMode.MAIN_RETURNS, "acme", gateFile)) {
            program.awaitOutput("admitted");
            database.crash();
            Files.createFile(gateFile);
            program.awaitExit();
            assertThat(program.readOutput()).containsPattern("SEVERE.*usd on quota .budget. for .acme.");
        } finally {
            database.start();
        }
    }

    private ApplicationProcess startProgram(ExitMode mode, String key, Path gateFile) {
        return new ApplicationProcess(
                directory, Program.class, List.of(database.getUrl(), mode.name(), key, gateFile.toString()));
    }

    /** Its calls settle once the gate file exists. */
    static final class Program {
        static Quotas createQuotas(String url) {
            return Quotas.builder()
                    .store(JdbcStore.using(new DriverManagerDataSource(url))
                            .initializeSchema(JdbcStore.InitializeSchema.ALWAYS)
                            .timeout(RedisServer.TIMEOUT)
                            .build())
                    .quota("budget", q -> q.perKeyRate("1000 usd/month"))
                    .build();
        }

        static void main(String[] args) {
            Quotas quotas = createQuotas(args[0]);
            List<Permit> permits = Stream.generate(() -> quotas.acquire(
                            QuotaRequest.of("budget").key(args[2]).cost("usd", 1)))
                    .limit(CALL_COUNT)
                    .toList();
            System.out.println("admitted");
            RedisServer.waitUntil(() -> Files.exists(Path.of(args[3])));
            Runnable stop = () -> {
                quotas.close();
                for (Permit permit : permits) {
                    permit.settle("usd", 3);
                    permit.close();
                }
            };
            switch (ExitMode.valueOf(args[1])) {
                case MAIN_RETURNS -> stop.run();
                case SYSTEM_EXIT -> {
                    stop.run();
                    System.exit(0);
                }
                case SHUTDOWN_HOOK -> Runtime.getRuntime().addShutdownHook(new Thread(stop));
            }
        }
    }
}
