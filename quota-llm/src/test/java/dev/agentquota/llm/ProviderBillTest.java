package dev.agentquota.llm;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import dev.agentquota.Caller;
import dev.agentquota.Priority;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.Quotas;
import dev.agentquota.UsageQuery;
import dev.agentquota.UsageRecord;
import dev.agentquota.llm.internal.http.MeteredResponse;
import dev.agentquota.llm.internal.http.ModelExchange;
import dev.agentquota.llm.internal.meter.ModelCall;
import dev.agentquota.llm.internal.meter.ModelMeter;
import dev.agentquota.llm.internal.wire.ModelEndpoint;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** The charge for each thing that providers bill. Model {@code m} costs 3 usd per million input tokens and 15 for output. */
class ProviderBillTest extends ModelExchangeFixture {
    private static final String OPENAI = "https://api.openai.com/v1";

    private double chargeExchange(String url, String request, String response) {
        resetUsage();
        assertThat(runExchange(url, request, response)).isEqualTo(response);
        return getSpentUsd();
    }

    private void assertCharge(String url, String request, String response, double expectedUsd) {
        assertThat(chargeExchange(url, request, response)).isCloseTo(expectedUsd, within(1e-8));
    }

    @ParameterizedTest
    @CsvSource(textBlock = """
            api.openai.com,    gpt-4.1, default,  0.028
            api.openai.com,    gpt-4.1, priority, 0.049
            gateway.example,   gpt-4.1, priority, 0.049
            api.openai.com,    gpt-5,   flex,     0.01125
            api.openai.com,    m,       priority, 0.09
            api.openai.com,    m,       flex,     0.0225
            eu.api.openai.com, gpt-5.4, default,  0.044
            eu.api.openai.com, gpt-5.4, priority, 0.088
            eu.api.openai.com, gpt-4.1, default,  0.028
            api.groq.com,      m,       flex,     0.045
            api.eu.mistral.ai, mistral-large-latest, default, 0.00715
            """)
    void servedTierAndRegionDecidePrice(String host, String model, String tier, double expectedUsd) {
        assertCharge(
                "https://" + host + "/v1/responses",
                createRequestJson(model, "'stream':true,'service_tier':'ultrafast',"),
                formatEvents(
                        "{'type':'response.created','response':{'service_tier':'auto'}}",
                        "{'type':'response.completed','response':{'service_tier':'" + tier
                                + "','usage':{'input_tokens':10000,'output_tokens':1000}}}"),
                expectedUsd);
    }

    @Test
    void configuredPriceKeepsBuiltInTierRatioUnlessItSetsOne() {
        String response = "{'service_tier':'priority','usage':{'prompt_tokens':1000000}}";
        configureModels(settings -> settings.price("gpt-4.1", ModelPrice.of(1, 1))
                .price("m", ModelPrice.of(1, 1).withTier("Priority", 3)));

        assertCharge(OPENAI_URL, createRequestJson("gpt-4.1", ""), response, 1.75);
        assertCharge(OPENAI_URL, createRequestJson("m", ""), response, 3);
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
            'speed':'fast'                      | 0.015
            'inference_geo':'us'                | 0.00825
            'speed':'fast','inference_geo':'us' | 0.0165
            'service_tier':'priority'           | 0.0075
            'iterations':[{'type':'compaction','input_tokens':150000,'output_tokens':3000},{'type':'message','input_tokens':2000,'output_tokens':100}] | 0.5025
            'iterations':[{'input_tokens':1000,'output_tokens':100,'model':'claude-opus-4-6','type':'advisor_message'}] | 0.015
            """)
    void anthropicSpeedRegionAndIterations(String members, double expectedUsd) {
        String usage = "'usage':{'input_tokens':2000,'output_tokens':100," + members + "}";

        assertCharge(ANTHROPIC_URL, createRequestJson("m", ""), "{" + usage + "}", expectedUsd);
        assertCharge(
                ANTHROPIC_URL,
                createRequestJson("m", "'stream':true,"),
                formatEvents(
                        "{'type':'message_start','message':{'usage':{'input_tokens':2000,'output_tokens':1}}}",
                        "{'type':'message_delta'," + usage + "}",
                        "{'type':'message_delta'," + usage + "}",
                        "{'type':'message_stop'}"),
                expectedUsd);
    }

    @ParameterizedTest
    @CsvSource(textBlock = """
            https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers/anthropic/models/claude-sonnet-4-5:rawPredict, , 0.3
            https://us-east5-aiplatform.googleapis.com/v1/messages, claude-sonnet-4-5, 0.33
            https://bedrock-runtime.us-east-1.amazonaws.com/v1/messages, global.anthropic.claude-sonnet-4-5-20250929-v1:0, 0.3
            https://bedrock-runtime.us-east-1.amazonaws.com/v1/messages, us.anthropic.claude-sonnet-4-5-20250929-v1:0, 0.33
            """)
    void cloudHostsChargeTheirOwnClaudePrices(String url, String model, double expectedUsd) {
        assertCharge(
                url,
                createRequestJson(String.valueOf(model), ""),
                "{'model':'claude-sonnet-4-5-20250929','usage':{'input_tokens':100000}}",
                expectedUsd);
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
            'output':[{'type':'web_search_call','action':{'type':'search'}},{'action':{'type':'open_page'},'type':'web_search_call'}] | 0.01
            'output':[{'type':'web_search_call'}],'tool_usage':{'web_search':{'num_requests':3}}    | 0.03
            'output':[{'type':'file_search_call'},{'type':'file_search_call'}]                      | 0.005
            'output':[{'type':'image_generation_call','quality':'high','size':'1024x1024'}]         | 0.167
            'output':[{'type':'image_generation_call','quality':'high','size':'1536x1024'}]         | 0.25
            'output':[{'type':'image_generation_call','status':'failed'}]                           | 0
            'output':[{'type':'image_generation_call'}],'tool_usage':{'image_gen':{'input_tokens':100,'output_tokens':1000}} | 0.0405
            """)
    void hostedToolsAreAddedToTokens(String members, double toolUsd) {
        assertCharge(
                RESPONSES_URL,
                createRequestJson("m", ""),
                "{" + members + ",'usage':{'input_tokens':1000,'output_tokens':100}}",
                0.0045 + toolUsd);
    }

    @Test
    void containerIsChargedOnceAndCodeEventIsNoError() {
        String item = "{'type':'code_interpreter_call','container_id':'cntr_1'}";
        String stream = formatEvents(
                "{'type':'response.output_item.added','item':" + item + "}",
                "{'code':'raise UNAVAILABLE','type':'response.code_interpreter_call_code.done'}",
                "{'type':'response.output_item.done','item':" + item + "}",
                "{'type':'response.completed','response':{'output':[" + item + "," + item
                        + "],'usage':{'input_tokens':1000,'output_tokens':100}}}");

        assertCharge(RESPONSES_URL, createRequestJson("m", "'stream':true,"), stream, 0.0345);
        assertCharge(RESPONSES_URL, createRequestJson("m", "'stream':true,"), stream, 0.0045);
    }

    @Test
    void reportedCostIsChargedUnlessModelHasConfiguredPrice() {
        String url = "https://openrouter.ai/api/v1/chat/completions";
        String response = "{'usage':{'prompt_tokens':1000,'completion_tokens':100,%s}}";

        assertCharge(
                url,
                createRequestJson("openai/gpt-4.1", ""),
                response.formatted("'cost':1.6e-2,'cost_details':{'upstream_inference_cost':9}"),
                0.016);
        assertCharge(
                url,
                createRequestJson("openai/gpt-4.1", ""),
                response.formatted("'cost':0.001,'is_byok':true,'cost_details':{'upstream_inference_cost':0.02}"),
                0.021);
        assertCharge(url, createRequestJson("openai/gpt-4.1", ""), response.formatted("'cost':0"), 0);
        assertCharge(
                "https://api.x.ai/v1/chat/completions",
                createRequestJson("grok-4", ""),
                response.formatted("'cost_in_usd_ticks':123000000000"),
                12.3);
        assertCharge(url, createRequestJson("m", ""), response.formatted("'cost':0.016"), 0.0045);
    }

    @Test
    void audioAndImageTokensHaveTheirOwnPrices() {
        configureModels(settings -> settings.price(
                "m",
                PRICE.with(BillableItem.AUDIO_INPUT, 30)
                        .with(BillableItem.CACHED_AUDIO_INPUT, 1)
                        .with(BillableItem.IMAGE_OUTPUT, 100)));

        assertCharge(
                OPENAI_URL,
                createRequestJson("gpt-audio", ""),
                "{'usage':{'prompt_tokens':1100,'prompt_tokens_details':{'audio_tokens':1000},'completion_tokens':600,'completion_tokens_details':{'audio_tokens':500}}}",
                (100 * 2.5 + 1000 * 32 + 100 * 10 + 500 * 64) / 1e6);
        assertCharge(
                GEMINI_URL,
                "{}",
                "{'usageMetadata':{'promptTokenCount':1000,'promptTokensDetails':[{'modality':'TEXT','tokenCount':400},{'tokenCount':600,'modality':'AUDIO'}],"
                        + "'cachedContentTokenCount':300,'cacheTokensDetails':[{'modality':'AUDIO','tokenCount':200}],'candidatesTokenCount':1010,"
                        + "'candidatesTokensDetails':[{'modality':'IMAGE','tokenCount':1000}],'trafficType':'ON_DEMAND_FLEX'}}",
                (300 * 3 + 400 * 30 + 100 * 0.3 + 200 + 10 * 15 + 1000 * 100) / 2e6);
    }

    @Test
    void geminiBillsEachUniqueNonEmptyQuery() {
        assertCharge(
                GEMINI_URL,
                "{}",
                "{'candidates':[{'groundingMetadata':{'webSearchQueries':['a','','b','a']}}],'usageMetadata':{'promptTokenCount':1000}}",
                0.023);
    }

    @Test
    void geminiInteractionIsMetered() {
        String url = "https://generativelanguage.googleapis.com/v1beta/interactions";
        String interaction =
                "{'status':'completed','usage':{'total_input_tokens':1000,'total_cached_tokens':500,'total_output_tokens':100,"
                        + "'total_thought_tokens':100,'total_tool_use_tokens':100,'grounding_tool_count':[{'type':'google_search','count':2}]}}";
        double expectedUsd = (600 * 3 + 500 * 0.3 + 200 * 15) / 1e6 + 0.02;

        assertCharge(url, "{'model':'m','input':'Hi'}", interaction, expectedUsd);
        assertCharge(
                url,
                "{'model':'m','input':'Hi','stream':true}",
                formatEvents("{'event_type':'interaction.completed','interaction':" + interaction + "}"),
                expectedUsd);
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
            /images/generations | {'model':'dall-e-3','quality':'hd','size':'1792x1024'} | {'data':[{'url':'u'}]}    | 0.12
            /images/generations | {'prompt':'A cat','n':2,'size':'512x512'}              | {'data':[{},{}]}          | 0.036
            /images/generations | {'model':'gpt-image-1'} | {'data':[{}],'usage':{'input_tokens':300,'input_tokens_details':{'image_tokens':200},'output_tokens':1000}} | 0.0425
            /audio/speech       | {'model':'tts-1','input':'é\\n\\ud83d\\ude42🙂'}       | ID3                       | 0.00006
            /responses/compact  | {'model':'m'}                                          | {'usage':{'input_tokens':1000,'output_tokens':100}} | 0.0045
            /decisions          | {'model':'gpt-6-luna'}                                 | {'usage':{'input_tokens':10000,'output_tokens':100}} | 0.001
            /chat/completions   | {'model':'gpt-4o-search-preview'}                      | {'usage':{'prompt_tokens':1000}} | 0.0375
            /chat/completions   | {'model':'m'}                                          | {'error':{'code':429}}    | 0
            """)
    void otherOpenAiEndpoints(String path, String request, String response, double expectedUsd) {
        assertCharge(OPENAI + path, request, response, expectedUsd);
    }

    /** Each file has 240,044 bytes, and starts with these. */
    @ParameterizedTest
    @CsvSource(textBlock = """
            WAV at 8000 B/s,          524946460000000057415645666d7420000000000000000000000000401f0000,           30
            MP3 at 32 kbit/s,         fffb1000,                                                                   61
            MPEG-2 after an ID3 tag,  494433040000000000020000fff38000,                                           31
            MP3 with a Xing header,   fffb940058696e6700000001000003e8,                                           24
            FLAC at 16 kHz,           664c6143000000221000100000000000000003e800f000027100,                       10
            MP4,                      000000086674797000000000 6d766864 000000000000000000000000 000003e80000afc8, 45
            FLAC with no sample rate, 664c61430000002210001000000000000000000000f000027100,                       16
            Unknown,                  00,                                                                         16
            """)
    void transcriptionWithoutReportedDurationIsChargedByItsFileHeader(
            String format, String headerHex, int expectedSeconds) {
        byte[] file = Arrays.copyOf(HexFormat.of().parseHex(headerHex.replace(" ", "")), 240_044);
        String form = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"audio\"\r\n\r\n"
                + new String(file, ISO_8859_1)
                + "\r\n--b\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\nwhisper-1\r\n--b--\r\n";
        ModelExchange exchange = openExchange(OPENAI + "/audio/transcriptions", form.getBytes(ISO_8859_1));

        exchange.getAttempt().awaitAdmission();
        exchange.onResponse(200, _ -> null).readBody("Plain text");

        assertThat(getSpentUsd()).as(format).isCloseTo(expectedSeconds * 0.0001, within(1e-9));
    }

    @Test
    void bedrockConverseIsMeteredAsDocumentAndAsEventStream() {
        String url = "https://bedrock-runtime.us-east-1.amazonaws.com/model/m/converse";
        String usage = "{'usage':{'inputTokens':1000,'cacheReadInputTokens':1000,'outputTokens':100}}";
        assertCharge(url, "{'messages':[]}", usage, 0.0048);

        resetUsage();
        MeteredResponse response =
                admitExchange(url + "-stream", "{'messages':[]}").onResponse(200, _ -> null);
        for (String payload : List.of("{'delta':{'text':'Hi'}}", "{'stopReason':'end_turn'}", usage)) {
            byte[] message = ByteBuffer.allocate(19 + payload.length())
                    .putInt(19 + payload.length())
                    .putInt(3)
                    .putInt(0)
                    .put("{\"[".getBytes(UTF_8))
                    .put(toJsonBytes(payload))
                    .put("\"\"{\"".getBytes(UTF_8))
                    .array();
            IntStream.range(0, message.length).forEach(i -> response.readChunk(message, i, i + 1));
        }
        response.onEndOfBody();

        assertThat(getSpentUsd()).isCloseTo(0.0048, within(1e-9));
    }

    @ParameterizedTest
    @CsvSource(textBlock = """
            /v1/batches,                                  /v1/batches
            /v1/videos,                                   /v1/videos
            /v1/fine_tuning/jobs,                         /v1/fine_tuning/jobs
            /v1/threads/thread_abc123/runs,               /v1/threads/*/runs
            /v1/vector_stores/vs_1/files,                 /v1/vector_stores/*/files
            /v1beta/fileSearchStores/docs-1:importFile,   /v1beta/fileSearchStores/*:importFile
            /v2/rerank,                                   /v2/rerank
            /v2/chat,                                     /v2/chat
            /v1beta/cachedContents,                       /v1beta/cachedContents
            /v1beta/models/veo-3.0:predictLongRunning,    /v1beta/models/*:predictLongRunning
            """)
    void unpricedEndpointThrowsUntilItsCostIsConfigured(String path, String template) {
        String url = "https://provider.example" + path;
        assertThatThrownBy(() -> openExchange(url, toJsonBytes("{}")))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("agent-quota.ai.endpoints[" + template + "].cost");

        configureModels(settings -> settings.endpointCost(template, 5));
        assertCharge(url, "{}", "{'id':'job'}", 5);
        runExchange(url, "{}", 400, Map.of(), "{}");
        assertThat(getSpentUsd()).isEqualTo(5);

        configureModels(settings -> settings.quotas("llm"));
        assertThat(openExchange(url, toJsonBytes("{}"))).isNull();
    }

    @ParameterizedTest
    @CsvSource({
        "/images/generations, dall-e-3",
        "/audio/speech, tts-1",
        "/audio/transcriptions, whisper-1",
        "/responses/compact, m",
        "/interactions, m"
    })
    void budgetOfZeroRefuses(String path, String model) {
        quotas.set("budget", "total.rate", "0 usd/day");

        assertThatThrownBy(() -> admitExchange(OPENAI + path, "{'model':'" + model + "','input':'Hi'}"))
                .isInstanceOf(QuotaExceededException.class);
    }

    @Test
    void quotaInShadowModeNeverThrowsForMissingPrice() {
        quotas.set("budget", "mode", "shadow");

        runExchange(OPENAI_URL, createRequestJson("homemade", ""), createUsageJson(100, 20));

        assertThat(openExchange(OPENAI + "/batches", toJsonBytes("{}"))).isNull();
        assertThat(getUsedAmount("llm", "input-tokens")).isEqualTo(100);
    }

    @Test
    void budgetInUnitDerivedFromUsdIsMoneyBudget() {
        try (Quotas pointQuotas = Quotas.builder()
                .unit("points", "0.008 usd")
                .quota("budget", q -> q.totalRate("2000 points/day"))
                .build()) {
            models = ModelQuotas.builder(pointQuotas)
                    .quotas("budget")
                    .price("m", PRICE)
                    .build();

            runExchange(OPENAI_URL, createRequestJson("m", ""), createUsageJson(8000, 0));

            assertThat(pointQuotas.snapshot("budget").total().getFirst().used()).isCloseTo(3, within(1e-9));
            assertThatThrownBy(() -> openExchange(OPENAI_URL, toJsonBytes(createRequestJson("homemade", ""))))
                    .hasMessageContaining("has no price");
            assertThatThrownBy(() -> openExchange(OPENAI + "/batches", toJsonBytes("{}")))
                    .hasMessageContaining("endpoints[/v1/batches].cost");
        }
    }

    @Test
    void ollamaCloudModelIsNotFree() {
        assertThatThrownBy(() -> openExchange(OLLAMA_URL, toJsonBytes("{'model':'big:480b-cloud'}")))
                .hasMessageContaining("has no price");
    }

    private void pollResponse(ModelQuotas node, String response) {
        ModelMeter meter = ModelMeter.of(node);
        ModelEndpoint endpoint = ModelExchange.findEndpoint(meter, ModelCall.NONE, "GET", RESPONSES_URL + "/resp_1");
        ModelExchange exchange = ModelExchange.openWithoutBody(meter, ModelCall.NONE, endpoint, _ -> null, _ -> {});
        exchange.getAttempt().awaitAdmission();
        exchange.onResponse(200, _ -> null).readBody(response.replace('\'', '"'));
    }

    @Test
    void firstPollWithUsageSettlesBackgroundResponseForItsCaller() {
        String pending = "{'id':'resp_1','model':'o3-deep-research','status':'queued','usage':null}";
        String completed =
                "{'id':'resp_1','model':'o3-deep-research-2025-06-26','status':'completed','usage':{'input_tokens':60000,'output_tokens':20000}}";
        ModelQuotas otherNode =
                ModelQuotas.builder(quotas).quotas("llm", "budget").build();
        callAs(
                Caller.agent("researcher"),
                () -> runExchange(RESPONSES_URL, createRequestJson("o3-deep-research", "'background':true,"), pending));

        pollResponse(models, pending);
        assertThat(quotas.listUsage("budget", UsageQuery.all()).records()).isEmpty();
        timeSource.advance(Duration.ofHours(1));
        pollResponse(otherNode, completed);
        pollResponse(models, completed);

        assertThat(getSpentUsd()).isCloseTo(1.40, within(1e-9));
        assertThat(getUsedAmount("budget", "requests")).isEqualTo(1);
        assertThat(quotas.listUsage("budget", UsageQuery.all()).records())
                .singleElement()
                .satisfies(record -> {
                    assertThat(record.agent()).isEqualTo("researcher");
                    assertThat(record.responseId()).isEqualTo("resp_1");
                });
    }

    @Test
    void failedBackgroundResponseCostsNothing() {
        runExchange(RESPONSES_URL, createRequestJson("m", "'background':true,"), "{'id':'resp_1','status':'queued'}");

        pollResponse(models, "{'id':'resp_1','status':'failed','error':{'code':'server_error','message':'No.'}}");

        assertThat(getSpentUsd()).isZero();
    }

    @Test
    void recordHasResponseIdAndCachedTokens() {
        runExchange(
                OPENAI_URL,
                createRequestJson("m", ""),
                "{'id':'chat\\n1','usage':{'prompt_tokens':900,'prompt_tokens_details':{'cached_tokens':700},'completion_tokens':5}}");

        UsageRecord record =
                quotas.listUsage("budget", UsageQuery.all()).records().getFirst();
        assertThat(record.responseId()).isEqualTo("chat\n1");
        assertThat(((Number) record.amount("cached-input-tokens")).intValue()).isEqualTo(700);
    }

    @Test
    void itemSetAloneKeepsBuiltInTokenPrices() {
        configureModels(settings -> settings.price("gpt-5.4", ModelPrice.of(BillableItem.WEB_SEARCH, 0)));

        assertCharge(
                RESPONSES_URL,
                createRequestJson("gpt-5.4", ""),
                "{'output':[{'type':'web_search_call'}],'usage':{'input_tokens':300000}}",
                1.5);
    }

    @Test
    void learnedLimitUsesPeriodInHeaderName() {
        configureModels(settings -> settings.price("m", PRICE).learnLimits(true));

        runExchange(
                OPENAI_URL,
                createRequestJson("m", ""),
                200,
                Map.of("x-ratelimit-limit-req-10-second", "60"),
                createUsageJson(1, 1));

        assertThat(quotas.snapshot("model:m").total())
                .extracting(use -> use.amount() + " " + use.period())
                .containsExactly("60.0 PT10S");
    }

    @Test
    void predictedOutputNeverMakesRequestTooLarge() {
        Caller heavyUser = Caller.tenant("pro");
        for (int i = 0; i < 20; i++) {
            callAs(heavyUser, () -> runExchange(OPENAI_URL, "{'model':'m'}", createUsageJson(10, 12_000)));
        }
        quotas.set("budget", "total.rate", "0.10 usd/day");

        for (Caller caller : List.of(Caller.tenant("free"), heavyUser)) {
            resetUsage();
            callAs(caller, () -> runExchange(OPENAI_URL, "{'model':'m'}", createUsageJson(10, 10)));
        }

        assertThat(quotas.stats("budget").refused(Priority.NORMAL, QuotaExceededException.Reason.TOO_LARGE))
                .isZero();
    }

    @Test
    void hugeOutputCapHoldsAtMost200000Tokens() {
        admitExchange(OPENAI_URL, createRequestJson("m", "'max_tokens':2147483647,"));

        assertThat(getSpentUsd()).isCloseTo(3.003, within(1e-3));
    }

    @Test
    void learnedLimitUsesStatedPeriod() {
        configureModels(settings -> settings.price("m", PRICE).learnLimits(true));

        runExchange(
                OPENAI_URL,
                createRequestJson("m", ""),
                200,
                Map.of(
                        "x-ratelimit-limit-requests",
                        "20",
                        "x-ratelimit-renewalperiod-requests",
                        "10",
                        "x-ratelimit-limit-tokens",
                        "9000"),
                createUsageJson(1, 1));

        assertThat(quotas.snapshot("model:m").total())
                .extracting(use -> use.amount() + " " + use.period())
                .containsExactlyInAnyOrder("20.0 PT10S", "9000.0 PT1M");
    }

    @ParameterizedTest
    @CsvSource({"aiplatform.googleapis.com", "europe-west4-aiplatform.googleapis.com"})
    void vertexKeepsPriceOfModelThatGeminiApiReroutes(String host) {
        assertCharge(
                "https://" + host + "/v1/publishers/google/models/gemini-2.5-pro:generateContent",
                "{}",
                "{'usageMetadata':{'promptTokenCount':10000,'candidatesTokenCount':1000}}",
                0.0225);
    }

    @ParameterizedTest
    @CsvSource(textBlock = """
            2027-01-08T02:00:00Z, api.deepseek.com, deepseek-flash, default,   0.0042
            2027-01-09T02:00:00Z, api.deepseek.com, deepseek-flash, default,   0.0021
            2027-01-08T02:00:00Z, api.openai.com,   gpt-5.6-sol,    priority,  0.16
            """)
    void priceInForceAtRequestTimeApplies(Instant time, String host, String model, String tier, double expectedUsd) {
        timeSource.advance(Duration.between(Instant.EPOCH.plus(timeSource.nowMicros(), ChronoUnit.MICROS), time));

        assertCharge(
                "https://" + host + "/v1/chat/completions",
                createRequestJson(model, ""),
                "{'service_tier':'" + tier + "','usage':{'prompt_tokens':10000,'completion_tokens':1000}}",
                expectedUsd);
    }
}
