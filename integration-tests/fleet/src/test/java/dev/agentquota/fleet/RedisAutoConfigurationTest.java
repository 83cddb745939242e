package dev.agentquota.fleet;

import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import dev.agentquota.redis.QuotaRedisAutoConfiguration;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.local.LocalStore;
import dev.agentquota.store.redis.RedisStore;
import dev.agentquota.store.redis.support.RedisServer;
import io.lettuce.core.RedisClient;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.binder.MeterBinder;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Set;
import java.util.logging.ConsoleHandler;
import java.util.logging.Handler;
import java.util.logging.Logger;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.aot.hint.RuntimeHints;
import org.springframework.aot.hint.RuntimeHintsRegistrar;
import org.springframework.aot.hint.predicate.RuntimeHintsPredicates;
import org.springframework.beans.BeanUtils;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.autoconfigure.ssl.SslAutoConfiguration;
import org.springframework.boot.data.redis.autoconfigure.DataRedisAutoConfiguration;
import org.springframework.boot.health.contributor.Health;
import org.springframework.boot.health.contributor.HealthIndicator;
import org.springframework.boot.health.contributor.Status;
import org.springframework.boot.test.context.FilteredClassLoader;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.context.ApplicationContext;

@Timeout(120)
@ExtendWith(OutputCaptureExtension.class)
@Tag("integration")
class RedisAutoConfigurationTest {
    private static final QuotaRequest REQUEST = QuotaRequest.of("q");
    private static final String USAGE_KEY = "agent-quota:v2:{shard}:usage:q";

    private final List<RedisServer> servers = new ArrayList<>();
    private final ApplicationContextRunner withoutRedis = new ApplicationContextRunner()
            .withConfiguration(AutoConfigurations.of(QuotaAutoConfiguration.class, QuotaRedisAutoConfiguration.class))
            .withPropertyValues("agent-quota.quotas.q.total.rate=2/month");
    private final ApplicationContextRunner withoutStoreProperty = withoutRedis
            .withConfiguration(AutoConfigurations.of(SslAutoConfiguration.class, DataRedisAutoConfiguration.class))
            .withPropertyValues(
                    "spring.data.redis.host=127.0.0.1", "spring.data.redis.port=" + RedisServer.findFreePort());
    private final ApplicationContextRunner runner =
            withoutStoreProperty.withPropertyValues("agent-quota.store=redis", "agent-quota.redis.timeout=10s");

    private final Logger storeLogger = Logger.getLogger(RedisStore.class.getName());
    private Handler consoleHandler;

    /**
     * Adds a new handler for each test, because the default JDK handler keeps the captured stream of the first test
     * that logged.
     */
    @BeforeEach
    void captureStoreLog() {
        consoleHandler = new ConsoleHandler();
        storeLogger.addHandler(consoleHandler);
    }

    @AfterEach
    void stopServers() {
        storeLogger.removeHandler(consoleHandler);
        servers.forEach(RedisServer::close);
    }

    private RedisServer startServer(String... options) {
        RedisServer server = RedisServer.startStandalone(options);
        servers.add(server);
        return server;
    }

    private ApplicationContextRunner createRunner(RedisServer server) {
        return runner.withPropertyValues("spring.data.redis.port=" + server.port);
    }

    private static Quotas awaitConnection(ApplicationContext context) {
        waitUntil(() -> context.getBean(RedisStore.class).status().reachable());
        return context.getBean(Quotas.class);
    }

    /** Starts the application three times and asserts that the starts share one limit of 2 requests. */
    private static void assertSharesLimits(ApplicationContextRunner application) {
        List<Boolean> admitted = new ArrayList<>();
        for (int run = 0; run < 3; run++) {
            application.run(context ->
                    admitted.add(awaitConnection(context).tryAcquire(REQUEST).admitted()));
        }
        assertThat(admitted).containsExactly(true, true, false);
    }

    @Test
    void usesUsernamePasswordAndDatabase() {
        RedisServer server = startServer();
        server.sendCommand("ACL SETUSER app on >secret ~shop:* &shop:* +@all\r\nCONFIG SET requirepass admin");
        assertSharesLimits(createRunner(server)
                .withPropertyValues(
                        "spring.data.redis.username=app",
                        "spring.data.redis.password=secret",
                        "spring.data.redis.database=3",
                        "agent-quota.store=Redis",
                        "agent-quota.redis.prefix=shop:"));
        assertThat(server.sendCommand("AUTH admin\r\nSELECT 3\r\nEXISTS shop:v2:{shard}:usage:q"))
                .endsWith(":1");
    }

    @Test
    void usesUrlAndClientClock() {
        RedisServer server = startServer();
        assertSharesLimits(runner.withPropertyValues(
                "spring.data.redis.url=" + server.getUri(), "agent-quota.redis.clock=client"));
        assertThat(server.getCommandCount("time")).isZero();
    }

    @Test
    void usesTls(@TempDir Path directory) throws Exception {
        Path keyStorePath = directory.resolve("keys.p12");
        String keytool =
                Path.of(System.getProperty("java.home"), "bin", "keytool").toString();
        List<String> command = new ArrayList<>(List.of(keytool, "-keystore", keyStorePath.toString()));
        command.addAll(
                List.of("-genkeypair -alias redis -keyalg EC -dname CN=redis -ext san=ip:127.0.0.1 -storepass secret"
                        .split(" ", -1)));
        assertThat(new ProcessBuilder(command).start().waitFor()).isZero();
        KeyStore store = KeyStore.getInstance(keyStorePath.toFile(), "secret".toCharArray());
        String key = writePem(
                directory,
                "PRIVATE KEY",
                store.getKey("redis", "secret".toCharArray()).getEncoded());
        String certificate =
                writePem(directory, "CERTIFICATE", store.getCertificate("redis").getEncoded());
        String port = Integer.toString(RedisServer.findFreePort());
        startServer(
                "--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no");

        assertSharesLimits(runner.withPropertyValues(
                "spring.data.redis.port=" + port,
                "spring.data.redis.ssl.bundle=redis",
                "spring.ssl.bundle.pem.redis.truststore.certificate=file:" + certificate));
    }

    private static String writePem(Path directory, String type, byte[] content) throws IOException {
        String text = Base64.getMimeEncoder(64, new byte[] {'\n'}).encodeToString(content);
        return Files.writeString(
                        directory.resolve(type.replace(' ', '-')),
                        "-----BEGIN " + type + "-----\n" + text + "\n-----END " + type + "-----\n")
                .toString();
    }

    @Test
    void usesSentinel() throws IOException {
        RedisServer primary = startServer();
        RedisServer sentinel = RedisServer.startSentinel("main", primary);
        servers.add(sentinel);
        assertSharesLimits(runner.withPropertyValues(
                "spring.data.redis.sentinel.master=main",
                "spring.data.redis.sentinel.nodes=127.0.0.1:" + sentinel.port));
        assertThat(primary.sendCommand("EXISTS " + USAGE_KEY)).isEqualTo(":1");
    }

    @Test
    void usesRedisCluster() {
        servers.addAll(RedisServer.startCluster());
        assertSharesLimits(
                runner.withPropertyValues("spring.data.redis.cluster.nodes=127.0.0.1:" + servers.get(0).port));
    }

    @Test
    void healthIsUpWhileOneShardIsReachable() {
        servers.addAll(RedisServer.startCluster());
        runner.withPropertyValues(
                        "spring.data.redis.cluster.nodes=127.0.0.1:" + servers.get(0).port,
                        "agent-quota.redis.timeout=2s",
                        "agent-quota.quotas.q.on-store-failure=deny",
                        "agent-quota.quotas.far.total.rate=2/month",
                        "agent-quota.quotas.far.on-store-failure=deny",
                        "agent-quota.quotas.far.shard=" + RedisServer.OTHER_SHARD)
                .run(context -> {
                    Quotas quotas = awaitConnection(context);
                    RedisServer.findServerForKey("{shard-" + RedisServer.OTHER_SHARD + "}", servers)
                            .kill();
                    assertThat(quotas.tryAcquire(QuotaRequest.of("far")).admitted())
                            .isFalse();
                    Health health = context.getBean("quotasHealthIndicator", HealthIndicator.class)
                            .health();
                    assertThat(health.getDetails()).containsEntry("refusing", List.of("far"));
                    assertThat(health.getStatus()).isEqualTo(Status.UP);
                });
    }

    @ParameterizedTest
    @CsvSource({
        "agent-quota.redis.timeout=250, has no unit of time",
        "agent-quota.redis.timeout=0, must be from 1ms",
        "agent-quota.redis.lease=15, has no unit of time",
        "agent-quota.redis.lease=5ms, must be from 100ms",
        "agent-quota.redis.prefix={mine}, must not be blank or have braces",
        "agent-quota.redis.clock=sundial, agent-quota.redis.clock",
        "agent-quota.redis.leese=15s, agent-quota.redis.leese",
        "spring.data.redis.masterreplica.nodes=127.0.0.1:${spring.data.redis.port}, cannot tell the primary"
    })
    void invalidSettingFailsStartup(String setting, String message) {
        runner.withPropertyValues(setting)
                .run(context -> assertThat(context).getFailure().hasStackTraceContaining(message));
    }

    @Test
    void missingDependencyFailsStartup() {
        ApplicationContextRunner withRedisStore = withoutRedis.withPropertyValues("agent-quota.store=redis");
        Stream.of(withRedisStore, withRedisStore.withClassLoader(new FilteredClassLoader(RedisClient.class)))
                .forEach(contextRunner -> contextRunner.run(context ->
                        assertThat(context).getFailure().hasStackTraceContaining("spring-boot-starter-data-redis")));
    }

    @Test
    void customStoreBeanTakesPrecedence(CapturedOutput log) {
        Stream.of(runner, withoutStoreProperty)
                .forEach(contextRunner -> contextRunner
                        .withBean(QuotaStore.class, LocalStore::new)
                        .run(context -> {
                            assertThat(context).doesNotHaveBean(RedisStore.class);
                            assertThat(context.getBean(Quotas.class)
                                            .tryAcquire(REQUEST)
                                            .admitted())
                                    .isTrue();
                        }));
        assertThat(log).doesNotContain("limits are per node");
    }

    @Test
    void createsNoStoreWhenDisabled() {
        runner.withPropertyValues("agent-quota.enabled=false")
                .run(context -> assertThat(context).hasSingleBean(Quotas.class).doesNotHaveBean(QuotaStore.class));
    }

    @Test
    void warnsWhenRedisIsConfiguredButStoreIsUnset(CapturedOutput log) {
        withoutRedis.run(context -> assertThat(context).hasNotFailed());
        withoutStoreProperty
                .withPropertyValues("agent-quota.store=local")
                .run(context -> assertThat(context).hasNotFailed());
        assertThat(log).doesNotContain("limits are per node");
        withoutStoreProperty.run(context -> assertThat(log).contains("limits are per node"));
    }

    @Test
    void warnsWhenRedisHasEvictionPolicy(CapturedOutput log) {
        createRunner(startServer("--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru"))
                .run(context -> waitUntil(() -> log.toString().contains("Redis evicts keys")));
    }

    @Test
    void startsWithoutRedisAndStaysUpDuringLocalFallback(CapturedOutput log) {
        RedisServer server = new RedisServer();
        servers.add(server);
        createRunner(server).withPropertyValues("agent-quota.redis.timeout=1s").run(context -> {
            Quotas quotas = context.getBean(Quotas.class);
            HealthIndicator health = context.getBean("quotasHealthIndicator", HealthIndicator.class);
            MeterRegistry meters = new SimpleMeterRegistry();
            context.getBean("quotaStoreMeters", MeterBinder.class).bindTo(meters);
            assertThat(quotas.tryAcquire(REQUEST).refusal().orElseThrow().reason())
                    .isEqualTo(Reason.STORE_UNAVAILABLE);
            assertThat(health.health().getStatus()).isEqualTo(Status.DOWN);
            assertThat(log).contains("Redis is unavailable");

            server.start();
            awaitConnection(context).snapshots();
            assertThat(health.health().getDetails()).containsEntry("redis", "reachable");
            assertThat(meters.get("agent.quota.store.up").gauge().value()).isOne();
            assertThat(meters.get("agent.quota.store.nodes").gauge().value()).isOne();
            waitUntil(() -> meters.get("agent.quota.store.latency").timer().count() > 0);
            waitUntil(() -> log.toString().contains("Redis is available"));

            server.kill();
            assertThat(quotas.tryAcquire(REQUEST).admitted()).isTrue();
            assertThat(health.health().getStatus()).isEqualTo(Status.UP);
            assertThat(health.health().getDetails()).containsEntry("redis", "unreachable");
            assertThat(meters.get("agent.quota.store.up").gauge().value()).isZero();
            waitUntil(() ->
                    meters.get("agent.quota.store.outages").functionCounter().count() >= 2);
        });
    }

    @Test
    void permitClosedAfterContextLeaksNoThreadOrLease() {
        Set<Thread> initialThreads = Thread.getAllStackTraces().keySet();
        ApplicationContextRunner application = createRunner(startServer())
                .withPropertyValues("agent-quota.quotas.q.total.concurrency=1", "agent-quota.redis.lease=1h");
        List<Permit> openPermits = new ArrayList<>();
        application.run(context -> openPermits.add(awaitConnection(context).acquire(REQUEST)));
        application.run(context -> {
            assertThat(awaitConnection(context).tryAcquire(REQUEST).admitted()).isFalse();
            openPermits.get(0).close();
            awaitConnection(context).acquire(REQUEST).close();
        });
        waitUntil(() -> Thread.getAllStackTraces().keySet().stream()
                .filter(thread -> !initialThreads.contains(thread))
                .noneMatch(thread -> thread.getName().matches("(agent-quota|lettuce).*")));
    }

    @Test
    void registersScriptsAsNativeImageResources() throws ClassNotFoundException {
        RuntimeHints hints = new RuntimeHints();
        Class<?> registrar = Class.forName(QuotaRedisAutoConfiguration.class.getName() + "$Hints");
        BeanUtils.instantiateClass(registrar, RuntimeHintsRegistrar.class).registerHints(hints, null);
        assertThat(RuntimeHintsPredicates.resource().forResource("dev/agentquota/store/redis/judge.lua"))
                .accepts(hints);
    }
}
