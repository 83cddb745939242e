package dev.agentquota.autoconfigure;

import static dev.agentquota.TestApp.catchRefusal;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.Quotas;
import dev.agentquota.TestApp;
import dev.agentquota.annotation.RateLimited;
import dev.agentquota.redis.QuotaRedisProperties;
import java.io.IOException;
import java.lang.reflect.RecordComponent;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.boot.env.OriginTrackedMapPropertySource;
import org.springframework.boot.env.PropertiesPropertySourceLoader;
import org.springframework.boot.env.PropertySourceLoader;
import org.springframework.boot.env.YamlPropertySourceLoader;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.core.env.MapPropertySource;
import org.springframework.core.env.SystemEnvironmentPropertySource;
import org.springframework.core.io.ByteArrayResource;
import org.springframework.core.io.FileSystemResource;

class ConfiguredQuotasTest {
    @RegisterExtension
    final TestApp app = new TestApp();

    /** Each added source takes precedence over those added earlier. */
    private void addPropertySource(PropertySourceLoader loader, String text) throws IOException {
        loader.load(text, new ByteArrayResource(text.getBytes(StandardCharsets.UTF_8)))
                .forEach(app.context.getEnvironment().getPropertySources()::addFirst);
    }

    private void loadYaml(String text) throws IOException {
        addPropertySource(new YamlPropertySourceLoader(), text);
    }

    private void loadProperties(String text) throws IOException {
        addPropertySource(new PropertiesPropertySourceLoader(), text);
    }

    private void setVariables(Map<String, Object> variables) {
        app.context
                .getEnvironment()
                .getPropertySources()
                .addFirst(new SystemEnvironmentPropertySource("test-systemEnvironment", variables));
    }

    private List<String> getLimits(String quota, String key) {
        return app.getQuotas().snapshot(quota, key).limits().stream()
                .map(QuotaSnapshot.Use::limit)
                .toList();
    }

    @Test
    void preservesExactNamesAndThousandsSeparators() throws IOException {
        loadYaml("""
                agent-quota:
                  quotas:
                    gpt-4.1:
                      total:
                        rate: 30,000 TPM, 500 RPM
                      keys:
                        Team_A: {rate: 1/min}
                        team-a: {rate: 2/min}
                        org:42: {rate: 3/min}
                        a.b@example.com: {rate: 4/min}
                        "[x.rate]": {rate: 5/min}
                        42: {rate: 6/min}
                    "[api.search]":
                      Per_Key:
                        rate:
                          - 10/s burst 5
                          - 100/day
                      maxWait: ${wait:5s}
                      reserve:
                    empty:
                """);
        app.refresh(Object.class);

        assertThat(app.getQuotas().names()).containsExactly("api.search", "empty", "gpt-4.1");
        assertThat(app.getQuotas().snapshot("gpt-4.1").total())
                .extracting(QuotaSnapshot.Use::amount)
                .containsExactly(30_000.0, 500.0);
        assertThat(Stream.of("Team_A", "team-a", "org:42", "a.b@example.com", "x.rate", "42")
                        .flatMap(key -> getLimits("gpt-4.1", key).stream()))
                .containsExactly("1/min", "2/min", "3/min", "4/min", "5/min", "6/min");
        assertThat(app.getSettings("api.search"))
                .containsEntry("per-key.rate", "10/s burst 5, 100/day")
                .containsEntry("max-wait", "5s");
    }

    @Test
    void higherPrecedenceSourceReplacesWholeSettingInAnySpelling() throws IOException {
        loadYaml("""
                agent-quota.quotas.llm:
                  per-key: {rate: [1/min, 100/day], concurrency: "${unresolved}"}
                  keys: {gpt-4.1: {rate: 1/min}}
                  max-queue: 7
                """);
        loadProperties("""
                agentQuota.quotas[llm].perKey.rate[0] = 2/min\t
                agent-quota.quotas.llm.per_key.concurrency: 3
                agent-quota.quotas.llm.keys[gpt-4.1].rate=4/min
                agent-quota.quotas.llm.keys.org\\:42.rate=5/min
                """);
        app.refresh(Object.class);

        assertThat(getLimits("llm", "anyone")).containsExactlyInAnyOrder("2/min", "concurrency 3");
        assertThat(getLimits("llm", "gpt-4.1")).contains("4/min");
        assertThat(getLimits("llm", "org:42")).contains("5/min");
        assertThat(app.getSettings("llm")).containsEntry("max-queue", "7");
    }

    static class ResearchAgent {
        @RateLimited("1/min")
        public void browse() {}
    }

    @Test
    void variablesMatchNamesFromFilesAndAnnotations() throws IOException {
        loadYaml("agent-quota.quotas.My_LLM: {per-key.rate: 1/min, keys.Team_A.rate: 1/min}");
        setVariables(Map.of(
                "AGENT_QUOTA_QUOTAS_MY_LLM_PER_KEY_RATE", "2/min",
                "AGENTQUOTA_QUOTAS_MYLLM_KEYS_TEAMA_RATE", "3/min",
                "AGENT_QUOTA_QUOTAS_MY_LLM_KEYS_ACME_RATE", "4/min",
                "AGENT_QUOTA_QUOTAS_MY_LLM_MAX_KEYS", "50",
                "AGENTQUOTA_QUOTAS_RESEARCHAGENTBROWSE_TOTAL_RATE_0_", "5/min",
                "AGENTQUOTA_QUOTAS_RESEARCHAGENTBROWSE_TOTAL_RATE_1", "6/day",
                "AGENT_QUOTA_QUOTAS_WEB_SEARCH_TOTAL_CONCURRENCY", "7",
                "AGENT_QUOTA_SERVICE_HOST", "ignored"));
        app.refresh(ResearchAgent.class);

        assertThat(app.getQuotas().names()).containsExactly("My_LLM", "research-agent-browse", "web-search");
        assertThat(Stream.of("anyone", "Team_A", "acme").flatMap(key -> getLimits("My_LLM", key).stream()))
                .containsExactly("2/min", "3/min", "4/min");
        assertThat(app.getSettings("research-agent-browse")).containsEntry("total.rate", "5/min, 6/day");
    }

    @ParameterizedTest
    @CsvSource(textBlock = """
            AGENT_QUOTA_QUOTAS_LLM_TOTAL_RATES,       ends in no setting
            AGENT_QUOTA_QUOTAS_LLM_TOTAL_MODE,        setting of quota 'llm'
            AGENT_QUOTA_QUOTAS_LLM_KEYS_TEAM_A_RATE,  '[Team_A, team-a]'
            AGENT_QUOTA_QUOTAS_LLM_KEYS_TEAM_B_RATE,  SPRING_APPLICATION_JSON
            AGENT_QUOTA_STOER,                        Write AGENT_QUOTA_STORE
            AGENT_QUOTA_ENABLE,                       Write AGENT_QUOTA_ENABLED
            AGENTQUOTA_MAX_KEY,                       Write AGENT_QUOTA_MAX_KEYS
            AGENT_QUOTA_RULES_0_MAXWAT,               Write AGENT_QUOTA_RULES_0_MAX_WAIT
            AGENT_QUOTA_QUOTA_LLM_TOTAL_RATE,         AGENT_QUOTA_QUOTAS_LLM_TOTAL_RATE
            AGENT_QUOTA_QUOTA_LLM_MODE,               AGENT_QUOTA_QUOTAS_LLM_TOTAL_RATE
            AGENT_QUOTA_RULES_0_METHOD,               'A rule takes QUOTA, PATH'
            AGENT_QUOTA_REDIS_TIME_OUT,               Write AGENT_QUOTA_REDIS_TIMEOUT
            AGENT_QUOTA_QUOTAS_LLM_MAX_WAIT,          1/s
            """)
    void invalidOrAmbiguousVariableFailsStartup(String name, String expectedMessage) throws IOException {
        loadYaml("agent-quota.quotas.llm.keys: {Team_A.rate: 1/min, team-a.rate: 1/min}");
        setVariables(Map.of(name, "1/s"));
        assertThat(app.getStartupFailure(Object.class)).contains(name, expectedMessage);
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            agent-quota.quota.llm.total.rate=1/s         | agent-quota.quota.llm.total.rate   | no such property
            agent-quota.max-wait=1s                      | agent-quota.max-wait               | no such property
            agent-quota.max-keys=-1                      | agent-quota.max-keys               | negative
            agent-quota.quotas.llm=1/s                   | agent-quota.quotas.llm             | total.rate
            agent-quota.quotas.llm.total=1/s             | agent-quota.quotas.llm.total       | total.rate
            agent-quota.quotas.llm.total.rat=1/s         | agent-quota.quotas.llm.total.rat   | rate
            agent-quota.quotas.llm.total.mode=shadow     | agent-quota.quotas.llm.total.mode  | concurrency
            agent-quota.quotas.llm.total.rate=1,5/s      | agent-quota.quotas.llm.total.rate  | 1,5
            agent-quota.quotas.llm.total.rate=${nowhere} | agent-quota.quotas.llm.total.rate  | nowhere
            agent-quota.quotas.llm.max-wait=30           | agent-quota.quotas.llm.max-wait    | unit
            agent-quota.quotas.a.b.total.rate=1/s        | agent-quota.quotas.a.b.total.rate  | "[a.b]"
            agent-quota.quotas.llm.keys.org:42.rate=1/s  | agent-quota.quotas.llm.keys.org    | backslash
            agent-quota.quotas.llm.tiers.free=5/min      | agent-quota.quotas.llm.tiers.free  | tiers.free.rate
            agent.quota.quotas.llm.mode=paused           | agent.quota.quotas.llm.mode        | Write agent-quota.quotas.llm.mode
            agent-quotas.quotas.llm.mode=paused          | agent-quotas.quotas.llm.mode       | Write agent-quota.quotas.llm.mode
            spring.agent-quota.rules[0].path=/a          | spring.agent-quota.rules[0].path   | Write agent-quota.rules[0].path
            agent-quota.rules[0].quota=llm               | agent-quota.rules[0]               | either a path or a pointcut
            """)
    void invalidPropertyErrorNamesPropertyAndFix(String line, String property, String expectedFix) throws IOException {
        loadProperties(line);
        assertThat(app.getStartupFailure(Object.class)).contains(property, expectedFix);
    }

    static Stream<String> listRedisVariables() {
        return Stream.of(QuotaRedisProperties.class.getRecordComponents())
                .map(RecordComponent::getName)
                .map(name ->
                        "AGENT_QUOTA_REDIS_" + name.replaceAll("[A-Z]", "_$0").toUpperCase(Locale.ROOT));
    }

    @ParameterizedTest
    @MethodSource("listRedisVariables")
    void misspelledRedisVariableFailsStartup(String name) {
        setVariables(Map.of(name + "S", "1s"));
        assertThat(app.getStartupFailure(Object.class)).endsWith("Write " + name);
    }

    @Test
    void variableMatchesQuotaNameEndingInReservedWord() throws IOException {
        loadYaml("agent-quota.quotas: {api-keys.total.rate: 1/s, api-per-key.total.rate: 1/s}");
        setVariables(Map.of(
                "AGENT_QUOTA_QUOTAS_API_KEYS_TOTAL_RATE", "2/s", "AGENT_QUOTA_QUOTAS_API_PER_KEY_MODE", "paused"));
        app.refresh(Object.class);

        assertThat(app.getQuotas().names()).containsExactly("api-keys", "api-per-key");
        assertThat(app.getSettings("api-keys")).containsEntry("total.rate", "2/s");
        assertThat(app.getSettings("api-per-key")).containsEntry("mode", "paused");
    }

    @Test
    void variableMatchingTwoQuotasFailsStartup() throws IOException {
        loadYaml("agent-quota.quotas: {api.total.rate: 1/s, api-per-key.total.rate: 1/s}");
        setVariables(Map.of("AGENT_QUOTA_QUOTAS_API_PER_KEY_MODE", "paused"));
        assertThat(app.getStartupFailure(Object.class)).contains("[API, API_PER_KEY]");
    }

    @Test
    void variableNameInPropertiesFileFailsStartup() throws IOException {
        loadProperties("AGENT_QUOTA_STORE=redis");
        assertThat(app.getStartupFailure(Object.class)).contains("AGENT_QUOTA_STORE", "write agent-quota.store");
    }

    @Test
    void partialRuleVariableErrorExplainsListReplacement() throws IOException {
        loadYaml("agent-quota: {quotas.llm.total.rate: 1/s, rules: [{quota: llm, path: /api}]}");
        setVariables(Map.of("AGENT_QUOTA_RULES_0_MAX_WAIT", "1s"));
        assertThat(app.getStartupFailure(Object.class)).contains("replaces the whole list");
    }

    @Test
    void ignoresUnrelatedAndPlaceholderVariables() throws IOException {
        loadYaml("""
                agent-quota.quotas.llm.total.rate: ${AGENT_QUOTA_LLM_TOTAL_RATE}
                agent-quota.quotas.llm.per-key.rate: ${AGENT_QUOTA_QUOTAS_LLM_RPM:1}/min
                spring.data.redis.timeout: ${AGENT_QUOTA_REDIS_TIMEOUT_MS}
                """);
        setVariables(Map.of(
                "AGENT_QUOTA_QUOTAS_LLM_RPM", "3",
                "AGENT_QUOTA_REDIS_TIMEOUT_MS", "100",
                "AGENT_QUOTA_REDIS_LEASE", "20s",
                "AGENT_QUOTA_REDIS_PORT", "tcp://127.0.0.1:6379",
                "AGENT_QUOTA_REDIS_SERVICE_HOST", "127.0.0.1",
                "AGENT_QUOTA_LLM_TOTAL_RATE", "2/min",
                "AGENT_QUOTA_PORT", "tcp://127.0.0.1:80",
                "AGENT_QUOTA_HOME", "/opt",
                "AGENT_QUOTA_MAX_KEYS", "5",
                "AGENTQUOTA_MAXBLOCKEDTHREADS", "6"));
        app.refresh(Object.class);

        assertThat(app.getSettings("llm")).containsEntry("total.rate", "2/min").containsEntry("per-key.rate", "3/min");
        assertThat(app.getBean(QuotaProperties.class))
                .extracting(QuotaProperties::maxKeys, QuotaProperties::maxBlockedThreads)
                .containsExactly(5, 6);
    }

    @Test
    void engineAcceptsEverySettingInIdeMetadata() {
        Stream<String> keyPaths =
                QuotaSettings.getSettingPaths(QuotaSettings.Key.class).map("keys.a."::concat);
        try (Quotas quotas = Quotas.builder().quota("q", q -> {}).build()) {
            assertThat(Stream.concat(QuotaSettings.getSettingPaths(QuotaSettings.class), keyPaths))
                    .contains("per-key.rate", "on-store-failure", "keys.a.tier")
                    .allSatisfy(path -> assertThat(quotas.unset("q", path)).isEmpty());
        }
    }

    @Test
    void utf8NameInPropertiesFileFailsStartup() throws IOException {
        loadProperties("agent-quota.quotas.llm.keys.Café.rate=1/s");
        assertThat(app.getStartupFailure(Object.class)).contains("ISO-8859-1", "use YAML");
    }

    @Test
    void readsFirstPropertyAfterByteOrderMark() throws IOException {
        loadProperties("\ufeffagent-quota.quotas.llm.keys.Caf\\u00e9.rate=1/s");
        app.refresh(Object.class);
        assertThat(getLimits("llm", "Café")).containsExactly("1/s");
    }

    @Test
    void reportsUnknownRuleProperty() throws IOException {
        loadYaml("agent-quota.rules: [{quota: llm, path: /api, wait: 1s}]");
        assertThat(app.getStartupFailure(Object.class)).contains("agent-quota.rules[0].wait", "max-wait");
    }

    @ParameterizedTest
    @ValueSource(strings = {"007", "1.10", "no", "1_000"})
    void nameCoercedByYamlFailsStartup(String name) throws IOException {
        loadYaml("agent-quota.quotas.llm.keys:\n  " + name + ":\n    rate: 7/min");
        assertThat(app.getStartupFailure(Object.class)).contains("Put the name in quotes");
    }

    @Test
    void quotasWrittenAsListFailStartup() throws IOException {
        loadYaml("agent-quota.quotas:\n  - llm: {total.rate: 1/s}");
        assertThat(app.getStartupFailure(Object.class)).contains("with no dash");
    }

    @Test
    void conflictingSpellingsInOneFileFailStartup() throws IOException {
        loadYaml("agent-quota.quotas.llm: {max-wait: 1s, maxWait: 2s}");
        assertThat(app.getStartupFailure(Object.class)).contains("agent-quota.quotas.llm.max");
    }

    @Test
    void admitsOnlyListedAgents() throws IOException {
        loadYaml("""
                agent-quota.quotas.llm:
                  key-by: agent
                  per-key: {rate: 0/min}
                  tiers: {listed: {rate: 60/min}}
                  keys: {research: {tier: listed}, alerts: {rate: unlimited}}
                """);
        app.refresh(Object.class);
        assertThat(Stream.of("research", "alerts", "stranger")
                        .map(key -> app.getQuotas()
                                .tryAcquire(QuotaRequest.of("llm").key(key))
                                .admitted()))
                .containsExactly(true, true, false);
    }

    @Test
    void appliesZoneAndMaxKeys() {
        app.withProperties(
                        "agent-quota.zone=Asia/Tokyo",
                        "agent-quota.max-keys=1",
                        "agent-quota.quotas.q.per-key.rate=1/day")
                .refresh(Object.class);
        app.getQuotas().acquire(QuotaRequest.of("q").key("a")).close();
        assertThat(catchRefusal(() ->
                                app.getQuotas().acquire(QuotaRequest.of("q").key("a")))
                        .retryAfter())
                .contains(Duration.ofHours(15));
        assertThat(catchRefusal(() ->
                                app.getQuotas().acquire(QuotaRequest.of("q").key("b")))
                        .reason())
                .isEqualTo(Reason.TOO_MANY_KEYS);
    }

    @Test
    void profilesAndArgumentsOverrideFile(@TempDir Path directory) throws IOException {
        Path file = Files.writeString(directory.resolve("application.yml"), """
                agent-quota.quotas.llm: {total.rate: 1/min, max-queue: 1, max-wait: 1s}
                ---
                spring.config.activate.on-profile: prod
                agent-quota.quotas.llm: {total.rate: 2/min, max-queue: 2}
                """);
        try (ConfigurableApplicationContext context = new SpringApplicationBuilder(QuotaAutoConfiguration.class)
                .web(WebApplicationType.NONE)
                .profiles("prod")
                .run("--spring.config.location=" + file.toUri(), "--agent-quota.quotas.llm.maxQueue=3")) {
            assertThat(context.getBean(Quotas.class).snapshot("llm").settings())
                    .isEqualTo(Map.of("total.rate", "2/min", "max-queue", "3", "max-wait", "1s"));
        }
    }

    private static final String FREE_TIER = """
            agent-quota:
              quotas:
                llm:
                  per-key: {rate: 5/min}
                  keys:
                    acme: {tier: free}
                    beta: {tier: v1.5}
                  tiers:
                    free: {}
                    v1.5: { }
            """;

    @Test
    void emptyTierInheritsPerKeyLimits() throws IOException {
        loadYaml(FREE_TIER);
        app.refresh(Object.class);

        assertThat(getLimits("llm", "acme")).containsExactly("5/min");
        assertThat(getLimits("llm", "beta")).containsExactly("5/min");
    }

    @Test
    void recoversEmptyTierDroppedByBootFromSameDocument(@TempDir Path directory) throws IOException {
        Path file = Files.writeString(
                directory.resolve("application.yml"), "agent-quota.quotas.llm.tiers.inactive: {}\n---\n" + FREE_TIER);
        MapPropertySource loaded = (MapPropertySource) new YamlPropertySourceLoader()
                .load("all", new FileSystemResource(file))
                .get(1);
        Map<String, Object> boot3Properties = new LinkedHashMap<>(loaded.getSource());
        boot3Properties.keySet().removeIf(name -> name.contains("tiers"));
        app.context
                .getEnvironment()
                .getPropertySources()
                .addFirst(new OriginTrackedMapPropertySource("file [application.yml]", boot3Properties));

        assertThat(RawProperty.of(app.context.getEnvironment()))
                .map(RawProperty::relativeName)
                .filteredOn(name -> name.contains("tiers"))
                .containsExactly("quotas.llm.tiers.free", "quotas.llm.tiers.v1.5");
    }

    @ParameterizedTest
    @CsvSource({
        "AGENT_QUOTA_LLM_MODE, paused, AGENT_QUOTA_QUOTAS_LLM_MODE",
        "AGENT_QUOTA_LLM_MAX_WAIT, 5s, AGENT_QUOTA_QUOTAS_LLM_MAX_WAIT",
        "AGENTQUOTA_LLM_KEYS_ACME_RATE, 5/min, AGENT_QUOTA_QUOTAS_LLM_KEYS_ACME_RATE",
        "AGENT_QUOTA_OTHER_MODE, Shadow, AGENT_QUOTA_QUOTAS_OTHER_MODE",
        "AGENT_QUOTA_MODE, paused, AGENT_QUOTA_QUOTAS_NAME_MODE"
    })
    void variableWithoutQuotasSegmentFailsStartup(String name, String value, String expectedFix) throws IOException {
        loadProperties("agent-quota.quotas.llm.total.rate=5/min");
        setVariables(Map.of(name, value));

        assertThat(app.getStartupFailure(Object.class)).startsWith(name).endsWith("Write " + expectedFix);
    }

    @Test
    void ignoresVariablesThatOnlyResembleSettings() throws IOException {
        loadProperties("agent-quota.quotas.llm.total.rate=5/min\nagent-quota.quotas.llm.mode=${AGENT_QUOTA_LLM_MODE}");
        setVariables(Map.of(
                "AGENT_QUOTA_LLM_MODE", "shadow", "AGENT_QUOTA_LLM_PORT", "80", "AGENT_QUOTA_DEBUG_MODE", "verbose"));
        app.refresh(Object.class);

        assertThat(app.getSettings("llm")).containsEntry("mode", "shadow");
    }
}
