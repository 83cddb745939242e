package dev.agentquota.actuate;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import com.jayway.jsonpath.JsonPath;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.annotation.RateLimited;
import dev.agentquota.autoconfigure.QuotasCustomizer;
import dev.agentquota.spi.QuotaIntegration;
import java.net.URI;
import java.net.URLEncoder;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.time.temporal.ChronoUnit;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.actuate.audit.AuditEvent;
import org.springframework.boot.actuate.audit.AuditEventRepository;
import org.springframework.boot.actuate.audit.InMemoryAuditEventRepository;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.test.annotation.DirtiesContext;
import org.springframework.test.context.TestPropertySource;

/** Tests the endpoint over real HTTP, on each web stack. Each test uses its own quota. */
@DirtiesContext
@ExtendWith(OutputCaptureExtension.class)
@TestPropertySource(
        properties = {
            "server.address=127.0.0.1",
            "management.endpoints.web.exposure.include=quotas,quotasui,prometheus",
            "management.endpoint.quotas.access=unrestricted",
            "management.prometheus.metrics.export.enabled=true",
            "spring.jackson.property-naming-strategy=SNAKE_CASE",
            "spring.security.user.name=operator",
            "spring.security.user.password=secret"
        })
abstract class EndpointContract {
    private static final HttpClient HTTP =
            HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

    @Value("${local.server.port}")
    private int port;

    @Autowired
    private Quotas quotas;

    @Autowired
    private ManualTimeSource time;

    @Autowired
    private AuditEventRepository auditEvents;

    private String quota;

    static class Lines {
        @RateLimited(quota = "lines", value = "10/min")
        public Stream<String> read() {
            return Stream.empty();
        }
    }

    @EnableAutoConfiguration
    @Import(Lines.class)
    static class App {
        @Bean
        ManualTimeSource time() {
            return new ManualTimeSource();
        }

        @Bean
        AuditEventRepository auditEvents() {
            return new InMemoryAuditEventRepository();
        }

        @Bean
        QuotasCustomizer llm() {
            return builder -> builder.quota("llm", q -> q.totalRate("500/min, 200k tokens/min"));
        }
    }

    record Response(int status, String body) {
        @SuppressWarnings("TypeParameterUnusedInFormals") // as JsonPath.read
        <T> T readJson(String path) {
            assertThat(status).as(body).isEqualTo(200);
            return JsonPath.read(body, path);
        }

        void assertError(int expectedStatus, String expectedMessage) {
            assertThat(status).as(body).isEqualTo(expectedStatus);
            assertThat(JsonPath.<String>read(body, "message")).contains(expectedMessage);
        }
    }

    @BeforeEach
    void defineQuota() {
        quota = "gpt-4." + quotas.names().size();
        QuotaIntegration.of(quotas)
                .define(quota, q -> q.totalRate("10/min").totalConcurrency(4).perKeyRate("2/min"));
    }

    @Test
    void listsEveryQuotaWithStatistics() throws Exception {
        try (Permit running = quotas.acquire(createRequest("acme"))) {
            tryCall("acme");
            tryCall("acme");
            var waiter = quotas.acquireAsync(
                    createRequest("acme").priority(Priority.LOW).maxWait(Duration.ofHours(1)));

            Response listResponse = sendRequest("GET", "/quotas", "");
            Map<String, Object> quotaJson = listResponse
                    .<List<Map<String, Object>>>readJson("quotas[?(@.name=='" + quota + "')]")
                    .get(0);
            waiter.cancel(false);

            assertThat(listResponse.<List<String>>readJson("quotas[*].name")).contains("llm");
            assertThat(quotaJson)
                    .containsEntry("inFlight", 1)
                    .containsEntry("perKey", List.of("2/min"))
                    .containsEntry("fleetFigures", List.of())
                    .doesNotContainKey("keys");
            assertThat(JsonPath.<List<Double>>read(quotaJson, "total[?(@.limit=='10/min')].remaining"))
                    .containsExactly(8.0);
            assertThat(JsonPath.<Integer>read(quotaJson, "waiting.LOW")).isEqualTo(1);
            assertThat(JsonPath.<Integer>read(quotaJson, "counts.admitted")).isEqualTo(2);
            assertThat(JsonPath.<Map<String, Integer>>read(quotaJson, "counts.refused"))
                    .isEqualTo(Map.of("LIMIT", 1));
        }
    }

    @Test
    void rejectsConcurrencyOverrideForUnsupportedReturnType() throws Exception {
        sendRequest("POST", "/quotas/lines", "{\"setting\":\"total.concurrency\",\"value\":\"1\"}")
                .assertError(400, "Lines.read()");
        assertThat(sendRequest("POST", "/quotas/lines", "{\"setting\":\"total.rate\",\"value\":\"1/s\"}")
                        .<List<String>>readJson("overrides[*].setting"))
                .containsExactly("total.rate");
    }

    @Test
    void boundsResponseSizeAndListsBusiestKeyFirst() throws Exception {
        quotas.set(quota, "total.rate", "unlimited");
        for (int i = 0; i < 20_000; i++) {
            tryCall(i % 4 == 0 ? "noisy" : "tenant-" + i);
        }
        Response response = get("");
        assertThat(response.<String>readJson("keys[0].key")).isEqualTo("noisy");
        assertThat(response.body().length()).isLessThan(20_000);
    }

    @Test
    void describesKeyLimits() throws Exception {
        quotas.set(quota, "keys[org:42].rate", "1/min");
        tryCall("org:42");
        Response key = get("?key=org:42");
        assertThat(key.<Map<String, Object>>readJson("limits[0]"))
                .containsEntry("limit", "1/min")
                .containsEntry("remaining", 0.0)
                .containsEntry("layer", "override");
        assertThat(key.<String>readJson("limits[0].source")).contains("org:42");
        assertThat(key.<String>readJson("status")).contains("1/min");
    }

    @Test
    void setsOverrideReportsReplacedValueAndRemovesOverride() throws Exception {
        tryCall("acme");
        tryCall("acme");
        Response response = post("{'setting':'per-key.rate','value':'40 RPM'}");
        assertThat(response.<List<String>>readJson("perKey")).containsExactly("40/min");
        assertThat(response.<String>readJson("overrides[0].replaces")).isEqualTo("2/min");
        assertThat(tryCall("acme")).isTrue();

        assertThat(delete("?setting=per-key.rate").<String>readJson("changes[0].after"))
                .isEqualTo("2/min");
        assertThat(tryCall("acme")).isFalse();
        assertThat(delete("?setting=per-key.rate").<List<?>>readJson("changes")).isEmpty();
    }

    @Test
    void acceptsJsonNumberAsValue() throws Exception {
        assertThat(post("{'setting':'total.concurrency','value':7}").<List<String>>readJson("total[*].limit"))
                .contains("concurrency 7");
    }

    @Test
    void expiresOverrideAfterTtl() throws Exception {
        Instant expiresAt =
                Instant.EPOCH.plus(time.nowMicros(), ChronoUnit.MICROS).plusSeconds(5400);
        Response response = post("{'setting':'keys.acme.mode','value':'paused','ttl':' 1H 30min'}");
        assertThat(response.<String>readJson("overrides[0].expires")).isEqualTo(expiresAt.toString());
        time.advance(Duration.ofMinutes(89));
        assertThat(tryCall("acme")).isFalse();
        time.advance(Duration.ofMinutes(1));
        assertThat(tryCall("acme")).isTrue();
        assertThat(get("").<List<?>>readJson("overrides")).isEmpty();
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '`', textBlock = """
            {'setting':'per-key.rate','value':'60'}                  | no period
            {'setting':'per-key.rat','value':'60/min'}               | per-key.rat
            {'setting':'per-key.rate'}                               | 'value' is missing
            {'value':'60/min'}                                       | 'setting' is missing
            {}                                                       | 'setting' is missing
            {'setting':'per-key.rate','value':'60/min','ttl':'30'}   | Cannot read 'ttl'
            {'setting':'per-key.rate','value':'60/min','ttl':'-1h'}  | Cannot read 'ttl'
            {'setting':'per-key.rate','value':'60/min','ttl':'0'}    | 'ttl' is zero
            {'setting':'per-key.rate','value':'60/min','tll':'1h'}   | Unknown parameter 'tll'
            """)
    void rejectsInvalidWriteAndChangesNothing(String json, String expectedMessage) throws Exception {
        post(json).assertError(400, expectedMessage);
        assertThat(quotas.snapshot(quota).overrides()).isEmpty();
        assertThat(getAuditEvents()).isEmpty();
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            ''                        | 400 | all=true
            ?setting=                 | 400 | all=true
            ?all=false                | 400 | all=true
            ?seting=mode              | 400 | seting
            ?setting=mode&all=true    | 400 | not both
            /usage                    | 400 | all=true
            /usage?kye=acme           | 400 | kye
            /usage?key=acme&key=other | 400 | more than once
            /usage?key=acme&all=true  | 400 | not both
            /adaptations?key=acme     | 400 | whole quota
            /usgae?all=true           | 404 | usgae
            """)
    void rejectsMalformedDeleteAndChangesNothing(String suffix, int status, String expectedMessage) throws Exception {
        quotas.set(quota, "per-key.rate", "1/min");
        tryCall("acme");
        delete(suffix).assertError(status, expectedMessage);
        assertThat(tryCall("acme")).isFalse();
    }

    @Test
    void removesEveryOverrideWithAllParameter() throws Exception {
        quotas.set(quota, "mode", "paused");
        quotas.set(quota, "keys[gpt-4.1].rate", "1/min");
        Response response = delete("?all=true");
        assertThat(response.<List<?>>readJson("changes")).hasSize(2);
        assertThat(response.<List<?>>readJson("overrides")).isEmpty();
    }

    @Test
    void resetsUsageOfOneKeyOrAllKeys() throws Exception {
        String specialKey = "a/b c&d=e,+%";
        List.of(specialKey, specialKey, "other", "other").forEach(this::tryCall);

        assertThat(delete("/usage?key=" + URLEncoder.encode(specialKey, UTF_8)).<Double>readJson("limits[0].remaining"))
                .isEqualTo(2);
        assertThat(tryCall(specialKey)).isTrue();
        assertThat(tryCall("other")).isFalse();

        assertThat(delete("/usage?all=true").<List<Double>>readJson("total[*].used"))
                .containsOnly(0.0);
        assertThat(tryCall("other")).isTrue();
    }

    @Test
    void listsAndResetsAdaptations() throws Exception {
        quotas.set(quota, "breaker.failure-rate", "50%");
        quotas.set(quota, "breaker.min-calls", "2");
        for (int i = 0; i < 2; i++) {
            try (Permit permit = quotas.acquire(createRequest("flaky"))) {
                permit.fail(new IllegalStateException());
            }
        }
        assertThat(get("").<Map<String, Object>>readJson("adaptations[0]"))
                .containsEntry("kind", "breaker")
                .containsEntry("target", "flaky")
                .containsEntry("factor", 0.5)
                .containsKey("cause");

        assertThat(delete("/adaptations").<List<?>>readJson("adaptations")).isEmpty();
        assertThat(tryCall("flaky")).as("usage is kept").isFalse();
    }

    @Test
    void returns404ForUnknownQuota() throws Exception {
        quota = "nope";
        get("").assertError(404, "no quota 'nope'");
        post("{'setting':'mode','value':'paused'}").assertError(404, "no quota 'nope'");
        delete("?all=true").assertError(404, "no quota 'nope'");
        delete("/adaptations").assertError(404, "no quota 'nope'");
    }

    @Test
    void pathSelectorTakesPrecedenceOverQuotaParameter() throws Exception {
        assertThat(post("{'quota':'llm','setting':'mode','value':'paused'}").<String>readJson("name"))
                .isEqualTo(quota);
        assertThat(quotas.snapshot(quota).overrides()).hasSize(1);
        assertThat(quotas.snapshot("llm").overrides()).isEmpty();
        assertThat(get("?quota=llm").<String>readJson("name")).isEqualTo(quota);
        assertThat(delete("?quota=llm&setting=mode").<String>readJson("name")).isEqualTo(quota);
        delete("/adaptations?what=usage&all=true").assertError(400, "Unknown parameter 'what'");
    }

    @Test
    void tildeEscapesDistinguishNamesWithReservedCharacters() throws Exception {
        Stream.of("a/b", "a~b", "a;b", "a~2Fb", "c/d", "c%d", "..")
                .forEach(name -> QuotaIntegration.of(quotas).define(name, q -> q.totalRate("1/min")));
        Map<String, String> names =
                Map.of("a~2Fb", "a/b", "a~b", "a~b", "a~7Eb", "a~b", "a~3bb", "a;b", "a~7E2Fb", "a~2Fb", "~2E.", "..");
        for (Map.Entry<String, String> path : names.entrySet()) {
            quota = path.getKey();
            assertThat(get("").<String>readJson("name")).isEqualTo(path.getValue());
        }
        quota = "c~d";
        post("{'setting':'mode','value':'paused'}").assertError(400, "~2F for /");
    }

    @Test
    void tildeMatchesReservedCharacterInQuotaName() throws Exception {
        String name = "openai/" + quota;
        QuotaIntegration.of(quotas).define(name, q -> q.totalRate("1/min"));
        quota = "openai~" + quota;

        assertThat(get("").<String>readJson("name")).isEqualTo(name);
        assertThat(post("{'setting':'mode','value':'paused'}").<String>readJson("mode"))
                .isEqualTo("paused");
        assertThat(delete("?setting=mode").<String>readJson("mode")).isEqualTo("enforce");
        assertThat(delete("/usage?all=true").<String>readJson("name")).isEqualTo(name);
    }

    @Test
    void rejectsOverlongKey() throws Exception {
        get("?key=" + "k".repeat(1025)).assertError(400, "characters");
    }

    @Test
    void auditsEachWriteWithPrincipalAndOldAndNewValue(CapturedOutput log) throws Exception {
        post("{'setting':'per-key.rate','value':'40/min','ttl':'1h'}");
        delete("?setting=per-key.rate");
        delete("/usage?key=a%0AINFO%20b%27");
        delete("/adaptations");

        String auditPrefix = " by 'operator' quota='" + quota + "'";
        assertThat(log.getOut())
                .contains(
                        "QUOTA_OVERRIDE_SET" + auditPrefix
                                + " setting='per-key.rate' old='2/min' new='40/min' ttl='PT1H'",
                        "QUOTA_OVERRIDE_DROPPED" + auditPrefix + " setting='per-key.rate' old='40/min' new='2/min'",
                        "QUOTA_USAGE_RESET" + auditPrefix
                                + " key='a\\u%04xINFO b\\u%04x'".formatted((int) '\n', (int) '\''),
                        "QUOTA_ADAPTATIONS_RESET" + auditPrefix);
        assertThat(getAuditEvents())
                .hasSize(4)
                .allMatch(event -> event.getPrincipal().equals("operator"));
        assertThat(getAuditEvents().get(0).getData())
                .containsEntry("old", "2/min")
                .containsEntry("new", "40/min");
    }

    @Test
    void exportsCountersAndWaitTimerWithoutKeyTags() throws Exception {
        QuotaRequest fullLimitRequest = QuotaRequest.of("llm")
                .key("secret-tenant")
                .cost("tokens", 200_000)
                .maxWait(Duration.ofHours(1));
        quotas.acquire(fullLimitRequest).close();
        CompletableFuture<Permit> waiter = quotas.acquireAsync(fullLimitRequest.priority(Priority.LOW));
        time.advance(Duration.ofMinutes(1));
        waiter.join().close();

        assertThat(sendRequest("GET", "/prometheus", "").body())
                .contains(
                        "agent_quota_decisions_total{outcome=\"admitted\",priority=\"low\",quota=\"llm\",reason=\"none\"} 1.0",
                        "agent_quota_wait_seconds_count{error=\"none\",outcome=\"admitted\",priority=\"low\",quota=\"llm\",reason=\"none\"} 1",
                        "agent_quota_spent_total{quota=\"llm\",unit=\"tokens\"} 400000.0",
                        "agent_quota_usage{period=\"1m\",quota=\"llm\",unit=\"tokens\"} 1.0")
                .doesNotContain("secret-tenant");
    }

    @Test
    void appliesAndAuditsCreditOnce() throws Exception {
        configureBudget();
        recordSpend("acme", "big", 4);
        String credit = "{'key':'acme','amount':'20 usd','id':'payment-8841'}";
        Response first = post("/credits", credit);
        assertThat(first.<Boolean>readJson("applied")).isTrue();
        assertThat(first.<Integer>readJson("balances[0].remaining")).isEqualTo(26);
        assertThat(post("/credits", credit).<Boolean>readJson("applied")).isFalse();
        post("/credits", credit.replace("20", "30")).assertError(400, "given before");

        assertThat(get("?key=acme").<Map<String, Object>>readJson("balances[0]"))
                .containsAllEntriesOf(Map.of(
                        "budget",
                        "10 usd/month",
                        "spent",
                        4,
                        "credit",
                        20,
                        "resetsAt",
                        quotas.balance(quota, "acme", "usd").resetsAt().toString()));
        assertThat(getAuditEvents()).singleElement().satisfies(event -> {
            assertThat(event.getType()).isEqualTo("QUOTA_CREDIT");
            assertThat(event.getPrincipal()).isEqualTo("operator");
        });
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
        {'key':'acme','amount':'20 usd'}                   | 'id' is missing
        {'amount':'20 usd','id':'1'}                       | 'key' is missing
        {'key':'acme','id':'1'}                            | 'amount' is missing
        {'key':'acme','amount':'20 eur','id':'1'}          | no budget in 'eur'
        {'key':'acme','amount':20,'id':'1'}                | no budget in 'requests'
        {'key':'acme','amount':'NaN usd','id':'1'}         | not an amount
        {'key':'acme','amount':'1e999 usd','id':'1'}       | not an amount
        {'key':'acme','amount':'2 usd','id':'1','ttl':'1'} | Unknown parameter 'ttl'
        """)
    void rejectsInvalidCreditAndChangesNothing(String json, String expectedMessage) throws Exception {
        configureBudget();
        post("/credits", json).assertError(400, expectedMessage);
        assertThat(quotas.balance(quota, "acme", "usd").credit()).isZero();
    }

    @Test
    void reportDefaultsToCurrentMonthGroupedByKey() throws Exception {
        configureBudget();
        recordSpend("acme", "big", 4);
        recordSpend("acme", null, 0.25);
        recordSpend("bolt", "big", 1);
        LocalDate today = QuotaIntegration.of(quotas).getCurrentDate();

        Response month = get("/spend");
        assertThat(month.<String>readJson("from"))
                .isEqualTo(today.withDayOfMonth(1).toString());
        assertThat(month.<List<Object>>readJson("rows"))
                .containsExactly(
                        Map.of("key", "acme", "amounts", Map.of("requests", 2, "usd", 4.25)),
                        Map.of("key", "bolt", "amounts", Map.of("requests", 1, "usd", 1)));
        assertThat(get("/spend?by=Model,%20day&key=acme").<List<String>>readJson("rows[*].model"))
                .containsExactly("big");
        assertThat(get("/spend?by=none&from=" + today + "&to=" + today).<Double>readJson("rows[0].amounts.usd"))
                .isEqualTo(5.25);
        assertThat(get("/spend?from=" + today.plusDays(40)).<List<Object>>readJson("rows"))
                .isEmpty();
        assertThat(sendRequest("GET", "/quotas/" + quota + "/spend", "", "text/html,*/*;q=0.8")
                        .body())
                .isEqualTo(month.body());
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
        /spend?from=1.1.2027                 | 400 | 'from' is '1.1.2027'
        /spend?to=2027-02-30                 | 400 | 'to' is '2027-02-30'
        /spend?from=2027-02-02&to=2027-02-01 | 400 | Invalid date range
        /spend?by=key,tenant                 | 400 | cannot be grouped by 'tenant'
        /spend?form=2027-01-01               | 400 | Unknown parameter 'form'
        /spend?key=a&key=b                   | 400 | more than once
        /spent                               | 404 | ends in 'spend'
        """)
    void rejectsInvalidReportRequestForJsonAndCsv(String suffix, int status, String expectedMessage) throws Exception {
        configureBudget();
        get(suffix).assertError(status, expectedMessage);
        getCsv(suffix).assertError(status, expectedMessage);
    }

    @Test
    void csvEscapesKeysThatSpreadsheetsWouldReinterpret() throws Exception {
        configureBudget();
        Stream.of("=1+1", "007", "42", "Zoë, \"Z\"\nLtd", "'x", "@a", " -2")
                .forEach(key -> recordSpend(key, "m", 0.000_000_5));

        assertThat(getCsv("/spend?by=key,model").body().split("\r\n"))
                .containsExactly(
                        "\uFEFFkey,model,requests,usd",
                        "\"' -2\",m,1,0.0000005",
                        "''x,m,1,0.0000005",
                        "'007,m,1,0.0000005",
                        "42,m,1,0.0000005",
                        "'=1+1,m,1,0.0000005",
                        "'@a,m,1,0.0000005",
                        "\"Zoë, \"\"Z\"\"\nLtd\",m,1,0.0000005");
    }

    @Test
    void streamsAllRowsOfLargeReport() throws Exception {
        configureBudget();
        IntStream.range(0, 20_000).forEach(key -> recordSpend("tenant-" + key, "m", 1));
        assertThat(getCsv("/spend").body().lines().distinct().count()).isEqualTo(20_001);
        assertThat(get("/spend").<Integer>readJson("rows.length()")).isEqualTo(20_000);
    }

    @Test
    void listsRecordsPageByPage() throws Exception {
        configureBudget();
        recordSpend("acme", "big", 4);
        recordSpend("globex", "big", 1);
        quotas.credit(quota, "acme", "20 usd", "pay-1");
        recordSpend("acme", "=small", 7.5);

        Response firstPage = get("/records?key=acme&kind=call&limit=1");
        assertThat(firstPage.<Map<String, Object>>readJson("records[0]"))
                .containsEntry("kind", "CALL")
                .containsEntry("amounts", Map.of("requests", 1, "usd", 4));
        String nextPage = "/records?key=acme&kind=call&after=" + firstPage.readJson("nextCursor");
        assertThat(get(nextPage).<List<Double>>readJson("records[*].creditAmounts.usd"))
                .containsExactly(1.5);
        assertThat(getCsv(nextPage).body().lines())
                .satisfiesExactly(
                        header -> assertThat(header)
                                .startsWith("\uFEFFid,reservationId,kind,")
                                .endsWith(",nextCursor,requests,usd,usd-credit"),
                        row -> assertThat(row).contains(",acme,,,,,'=small,").endsWith(",1,7.5,1.5"));
        assertThat(get("/records?order=newest-first&limit=2").<List<String>>readJson("records[*].kind"))
                .containsExactly("CALL", "CREDIT");
        assertThat(getCsv("/spend?by=key,tool").body().lines())
                .containsExactly("\uFEFFkey,tool,requests,usd,usd-credit", "acme,,2,11.5,1.5", "globex,,1,1,0");
    }

    @ParameterizedTest
    @CsvSource({
        "/records?after=abc, Invalid cursor",
        "/records?limit=0, from 1 to 10000",
        "/records?limit=many, from 1 to 10000",
        "/records?kind=bill, CALL",
        "/records?from=monday, 2027-01-31T00:00:00Z",
        "/records?order=random, newest-first",
        "/records?by=key, does not apply",
        "/decisions, decisions?key=acme",
        "/decisions?key=acme&limit=5, does not apply",
        "/spend?after=1, does not apply"
    })
    void rejectsInvalidRecordsRequest(String suffix, String expectedMessage) throws Exception {
        configureBudget();
        get(suffix).assertError(400, expectedMessage);
    }

    @Test
    void listsRefusalsOfOneKey() throws Exception {
        configureBudget();
        recordSpend("acme", "big", 8);
        quotas.tryAcquire(createRequest("acme").cost("usd", 3));

        assertThat(get("/decisions?key=acme").<List<Map<String, Object>>>readJson("decisions"))
                .singleElement()
                .satisfies(decision -> assertThat(decision)
                        .containsEntry("outcome", "REFUSED")
                        .containsEntry("reason", "LIMIT")
                        .containsEntry("limit", "10 usd/month")
                        .containsEntry("blockingQuota", quota)
                        .containsKey("time")
                        .doesNotContainKey("traceId"));
        assertThat(get("/decisions?key=globex").<List<Object>>readJson("decisions"))
                .isEmpty();
    }

    @Test
    void correctsSpendOnceAndErasesKey() throws Exception {
        configureBudget();
        recordSpend("acme", "big", 4);
        String correction = "{'key':'acme','amount':'-3.20 usd','id':'ticket-77'}";

        post("/corrections", correction.replace("3.20", "5")).assertError(400, "credit");
        post("/corrections", "{'key':'acme','id':'ticket-77'}").assertError(400, "'amount' is missing");
        assertThat(post("/corrections", correction).<Double>readJson("balances[0].spent"))
                .isEqualTo(0.8);
        assertThat(post("/corrections", correction).<Boolean>readJson("applied"))
                .isFalse();

        delete("/keys?all=true").assertError(400, "'key'");
        assertThat(delete("/keys?key=acme").<Integer>readJson("balances[0].spent"))
                .isZero();
        assertThat(get("/records").<List<Object>>readJson("records")).isEmpty();
        assertThat(get("/spend").<Map<String, Object>>readJson("rows[0]"))
                .isEqualTo(Map.of("amounts", Map.of("requests", 1, "usd", 0.8)));
        assertThat(getAuditEvents())
                .extracting(AuditEvent::getType)
                .containsExactly("QUOTA_SPEND_CORRECTED", "QUOTA_KEY_ERASED");
    }

    private void configureBudget() {
        QuotaIntegration.of(quotas).redefine(quota, q -> q.perKeyRate("10 usd/month"));
    }

    private void recordSpend(String key, String model, double usd) {
        quotas.acquire(createRequest(key).model(model).cost("usd", usd)).close();
    }

    private Response getCsv(String suffix) throws Exception {
        return sendRequest("GET", "/quotas/" + quota + suffix, "", "text/csv");
    }

    private List<AuditEvent> getAuditEvents() {
        return auditEvents.find(null, null, null).stream()
                .filter(event -> quota.equals(event.getData().get("quota")))
                .toList();
    }

    private QuotaRequest createRequest(String key) {
        return QuotaRequest.of(quota).key(key);
    }

    private boolean tryCall(String key) {
        try (Permit permit = quotas.acquire(createRequest(key).maxWait(Duration.ZERO))) {
            return true;
        } catch (QuotaExceededException e) {
            return false;
        }
    }

    private Response get(String suffix) throws Exception {
        return sendRequest("GET", "/quotas/" + quota + suffix, "");
    }

    private Response post(String json) throws Exception {
        return post("", json);
    }

    private Response post(String suffix, String json) throws Exception {
        return sendRequest("POST", "/quotas/" + quota + suffix, json.replace('\'', '"'));
    }

    private Response delete(String suffix) throws Exception {
        return sendRequest("DELETE", "/quotas/" + quota + suffix, "");
    }

    private Response sendRequest(String method, String path, String body) throws Exception {
        return sendRequest(method, path, body, "*/*");
    }

    private Response sendRequest(String method, String path, String body, String accept) throws Exception {
        HttpRequest request = HttpRequest.newBuilder(URI.create("http://127.0.0.1:" + port + "/actuator" + path))
                .method(method, HttpRequest.BodyPublishers.ofString(body))
                .header("Content-Type", "application/json")
                .header("Accept", accept)
                .header(
                        "Authorization",
                        "Basic " + Base64.getEncoder().encodeToString("operator:secret".getBytes(UTF_8)))
                .build();
        HttpResponse<String> response = HTTP.send(request, HttpResponse.BodyHandlers.ofString());
        return new Response(response.statusCode(), response.body());
    }
}
