package dev.agentquota.llm;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.sun.management.ThreadMXBean;
import dev.agentquota.llm.internal.http.MeteredResponse;
import dev.agentquota.llm.internal.http.ModelExchange;
import dev.agentquota.llm.internal.meter.ModelCall;
import dev.agentquota.llm.internal.meter.ModelMeter;
import dev.agentquota.llm.internal.wire.ModelEndpoint;
import dev.agentquota.llm.internal.wire.RepeatableBody;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/**
 * Tests the request and response parsers on random documents, with Jackson as the reference, and on corrupt documents.
 */
class WireParserFuzzTest extends ModelExchangeFixture {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final List<String> FRAGMENTS = List.of(
            "usage",
            "prompt_tokens",
            "stream",
            "stream_options",
            "include_usage",
            "model",
            "max_tokens",
            "\"",
            "\\",
            "\\\"",
            "}",
            "]",
            "{",
            "[",
            ",",
            ":",
            "\n",
            "data: ",
            "é",
            "🙂",
            "",
            "\",\"usage\":{\"prompt_tokens\":1}");

    private final Random random = new Random(13);

    private String generateText() {
        return random.ints(random.nextInt(5), 0, FRAGMENTS.size())
                .mapToObj(FRAGMENTS::get)
                .collect(Collectors.joining());
    }

    private Object generateValue(int depth) {
        return switch (random.nextInt(depth > 3 ? 3 : 5)) {
            case 0 -> generateText();
            case 1 -> random.nextInt(2000) - 1000.5;
            case 2 -> random.nextBoolean();
            case 3 ->
                Stream.generate(() -> generateValue(depth + 1))
                        .limit(random.nextInt(4))
                        .toList();
            default ->
                Stream.generate(this::generateText)
                        .limit(random.nextInt(4))
                        .collect(Collectors.toMap(
                                key -> key, key -> generateValue(depth + 1), (first, second) -> first, TreeMap::new));
        };
    }

    /** Returns an object with {@code members} and random irrelevant members, in random order. */
    private Map<String, Object> addRandomMembers(Map<String, Object> members) {
        List<Map.Entry<String, Object>> entries = new ArrayList<>(new TreeMap<>(members).entrySet());
        random.ints(random.nextInt(4)).forEach(i -> entries.add(Map.entry("x" + generateText(), generateValue(0))));
        Collections.shuffle(entries, random);
        Map<String, Object> object = new LinkedHashMap<>();
        entries.forEach(member -> object.put(member.getKey(), member.getValue()));
        return object;
    }

    private byte[] serializeJson(Object value) throws IOException {
        return (random.nextBoolean() ? JSON.writer() : JSON.writerWithDefaultPrettyPrinter()).writeValueAsBytes(value);
    }

    private int chooseChunkEnd(byte[] bytes, int from) {
        return Math.min(bytes.length, from + 1 + random.nextInt(random.nextBoolean() ? 3 : 300));
    }

    private ModelExchange openInChunks(String url, byte[] bytes) {
        return ModelExchange.openExchange(
                ModelMeter.of(models), ModelCall.NONE, ModelEndpoint.of(url), name -> null, out -> {
                    for (int from = 0, to; from < bytes.length; from = to) {
                        to = chooseChunkEnd(bytes, from);
                        out.write(bytes, from, to - from);
                    }
                });
    }

    private byte[] readResponseInChunks(ModelExchange exchange, byte[] bytes) {
        exchange.getAttempt().awaitAdmission();
        MeteredResponse response = exchange.onResponse(200, name -> null);
        ByteArrayOutputStream forwardedBytes = new ByteArrayOutputStream();
        for (int from = 0, to; from < bytes.length; from = to) {
            to = chooseChunkEnd(bytes, from);
            forwardedBytes.writeBytes(Objects.requireNonNullElse(
                    response.readChunk(bytes, from, to), Arrays.copyOfRange(bytes, from, to)));
        }
        forwardedBytes.writeBytes(response.onEndOfBody());
        return forwardedBytes.toByteArray();
    }

    private static byte[] getSentBody(ModelExchange exchange) {
        byte[] sentBody = ((RepeatableBody) exchange::writeBody).toBytes();
        assertThat(exchange.getBodyLength()).isEqualTo(sentBody.length);
        return sentBody;
    }

    @Test
    void injectsUsageOptionAndRemovesOnlyUnrequestedUsageChunk() throws IOException {
        for (int i = 0; i < 1000; i++) {
            Map<String, Object> request =
                    addRandomMembers(Map.of("model", "m", "stream", true, "messages", generateValue(0)));
            int optionsVariant = random.nextInt(5);
            if (optionsVariant > 0) {
                request.put(
                        "stream_options",
                        optionsVariant == 1
                                ? null
                                : addRandomMembers(
                                        optionsVariant == 2 ? Map.of() : Map.of("include_usage", optionsVariant == 4)));
            }
            ObjectNode expected = JSON.valueToTree(request);
            (optionsVariant > 1 ? (ObjectNode) expected.get("stream_options") : expected.putObject("stream_options"))
                    .put("include_usage", true);
            int inputTokens = 1 + random.nextInt(9000);
            int outputTokens = 1 + random.nextInt(9000);
            String eventSeparator = List.of("\n\n", "\r\n\r\n", "\r\r").get(random.nextInt(3));
            String contentEvent = ": comment" + eventSeparator + "data: "
                    + JSON.writeValueAsString(addRandomMembers(
                            Map.of("choices", List.of(Map.of("delta", Map.of("content", generateText()))))))
                    + eventSeparator;
            String usageEvent = "data:"
                    + JSON.writeValueAsString(addRandomMembers(Map.of(
                            "choices",
                            List.of(),
                            "usage",
                            addRandomMembers(Map.of("prompt_tokens", inputTokens, "completion_tokens", outputTokens)))))
                    + eventSeparator;
            String doneEvent = "data: [DONE]" + eventSeparator;
            double initialAmount = getSpentUsd();

            ModelExchange exchange = openInChunks(OPENAI_URL, serializeJson(request));
            JsonNode sentBody = JSON.readTree(getSentBody(exchange));
            byte[] forwardedBytes =
                    readResponseInChunks(exchange, (contentEvent + usageEvent + doneEvent).getBytes(UTF_8));

            assertThat(sentBody).isEqualTo(expected);
            assertThat(new String(forwardedBytes, UTF_8))
                    .isEqualTo(contentEvent + (optionsVariant == 4 ? usageEvent : "") + doneEvent);
            assertThat(getSpentUsd() - initialAmount)
                    .isCloseTo((inputTokens * 3 + outputTokens * 15) / 1e6, within(1e-6));
        }
    }

    @Test
    void findsTopLevelUsageAndIgnoresNestedUsage() throws IOException {
        for (int i = 0; i < 1000; i++) {
            int inputTokens = 1 + random.nextInt(9000);
            byte[] response = serializeJson(addRandomMembers(Map.of(
                    "content", List.of(addRandomMembers(Map.of("text", generateText(), "input", generateValue(0)))),
                    "usage", addRandomMembers(Map.of("input_tokens", inputTokens, "output_tokens", 7)))));
            double initialAmount = getUsedAmount("budget", "tokens");

            assertThat(readResponseInChunks(
                            openInChunks(ANTHROPIC_URL, toJsonBytes(createRequestJson("m", ""))), response))
                    .isEqualTo(response);
            assertThat(getUsedAmount("budget", "tokens") - initialAmount).isEqualTo(inputTokens + 7);
        }
    }

    private byte[] corruptJson(String text) {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        int corruptionInterval = 3 + random.nextInt(60);
        for (byte originalByte : toJsonBytes(
                text.substring(0, random.nextInt(4) == 0 ? random.nextInt(text.length()) : text.length()))) {
            switch (random.nextInt(corruptionInterval)) {
                case 0 -> bytes.write(random.nextInt(256));
                case 1 ->
                    bytes.writeBytes(FRAGMENTS
                            .get(random.nextInt(FRAGMENTS.size()))
                            .repeat(1 + random.nextInt(2) * 40)
                            .getBytes(UTF_8));
                default -> bytes.write(originalByte);
            }
        }
        return bytes.toByteArray();
    }

    @Test
    void corruptBodiesAreForwardedUnchangedChargedAndLeakNoPermits() {
        configureModels(settings -> settings.price("*", PRICE));
        String request =
                "{'model':'m','n':2,'messages':[{'content':[{'text':'Hi \\u00e9','image_url':{}}]}],'contents':[{'parts':[{'text':'Hi'}]}],'input':'Hi'}";
        String response =
                "{'model':'m','choices':[{'delta':{'content':'Hi'}}],'usage':{'prompt_tokens':12,'input_tokens':1e1,'output_tokens':3},'usageMetadata':{'promptTokenCount':5},'done':true,'eval_count':4}";
        List<String> urls = List.of(
                OPENAI_URL, RESPONSES_URL, EMBEDDINGS_URL, ANTHROPIC_URL, GEMINI_URL, "https://host/v1/api/chat");
        int meteredCount = 0;
        for (int i = 0; i < 5000; i++) {
            byte[] corruptRequest = corruptJson(request);
            byte[] corruptResponse =
                    corruptJson(random.nextBoolean() ? response : formatEvents(response, response, "[DONE]"));
            ModelExchange exchange = openInChunks(urls.get(i % urls.size()), corruptRequest);
            if (exchange != null) {
                meteredCount++;
                double initialAmount = getSpentUsd();
                assertThat(getSentBody(exchange)).isEqualTo(corruptRequest);
                assertThat(readResponseInChunks(exchange, corruptResponse)).isEqualTo(corruptResponse);
                assertThat(getSpentUsd()).isGreaterThan(initialAmount);
            }
        }
        assertThat(meteredCount).isGreaterThan(3000);
        assertThat(quotas.stats("llm").inFlight()).isZero();
    }

    @Test
    void largeRequestAndResponseAreNotCopiedOrBuffered() throws IOException {
        runExchange(ANTHROPIC_URL, createRequestJson("m", ""), "{}");
        resetUsage();
        byte[] request = toJsonBytes("{'model':'m','stream':true,'messages':['" + "word ".repeat(2_000_000) + "',"
                + "[".repeat(500_000) + "]".repeat(500_000) + "]}");
        byte[] chunk = toJsonBytes(
                formatEvents("{'choices':[{'delta':{'content':'Hi! '}}]}").repeat(100));
        ThreadMXBean threadBean = (ThreadMXBean) ManagementFactory.getThreadMXBean();
        long initialAllocatedBytes = threadBean.getCurrentThreadAllocatedBytes();

        ModelExchange exchange = openExchange(OPENAI_URL, request);
        exchange.writeBody(OutputStream.nullOutputStream());
        exchange.getAttempt().awaitAdmission();
        MeteredResponse response = exchange.onResponse(200, name -> null);
        for (int i = 0; i < 2000; i++) {
            byte[] replacement = response.readChunk(chunk, 0, chunk.length);
            assertThat(replacement == null ? chunk.length : replacement.length).isEqualTo(chunk.length);
        }
        response.onEndOfBody();

        assertThat(threadBean.getCurrentThreadAllocatedBytes() - initialAllocatedBytes)
                .isLessThan(2_000_000);
        assertThat(getUsedAmount("llm", "output-tokens")).isEqualTo(200_000);
    }
}
